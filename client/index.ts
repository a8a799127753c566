export type { DropReason, ErrorCode, Reason } from "../core/api/codes.ts";
export type {
  Failure,
  Listing,
  PendingServer,
  Plan,
  PlannedServer,
  PlanUpdate,
  Problem,
  SessionState,
  Token,
  Tool,
  Warning,
} from "../core/api/replies.ts";
export type {
  Invalidation,
  Observation,
  PlanRequest,
  Scope,
  Server,
  TokenRequest,
  TurnReport,
  UploadRequest,
} from "../core/api/requests.ts";
export type { Place, ServerChange, ServerHistory, ServerTool } from "../core/api/server-history.ts";
export type { Advice, ServerStats, Stats } from "../core/api/stats.ts";
export { ToolStoreError, ToolStoreHttpError, ToolStoreNetworkError, ToolStoreTimeoutError } from "./errors.ts";
export { type CallOptions, type ClientOptions, ToolStoreClient } from "./tool-store-client.ts";
