export type { DropReason, ErrorCode, Reason } from "../service/core/codes.ts";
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
} from "../service/core/schemas/replies.ts";
export type {
  Invalidation,
  Observation,
  PlanRequest,
  Scope,
  Server,
  TokenRequest,
  TurnReport,
  UploadRequest,
} from "../service/core/schemas/requests.ts";
export type { Place, ServerChange, ServerHistory, ServerTool } from "../service/core/schemas/server-history.ts";
export type { Advice, ServerStats, Stats } from "../service/core/schemas/stats.ts";
export { ToolStoreError, ToolStoreHttpError, ToolStoreNetworkError, ToolStoreTimeoutError } from "./errors.ts";
export { type CallOptions, type ClientOptions, ToolStoreClient } from "./tool-store-client.ts";
