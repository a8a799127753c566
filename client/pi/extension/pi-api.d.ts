// The part of Pi 1.10 that the extension uses. Pi supplies this module at run time, and is no dependency of ours.
declare module "@earendil-works/pi-coding-agent" {
  export const createMcpExtension: import("./pi-types.ts").Pi["createMcpExtension"];
  export const getAgentDir: import("./pi-types.ts").Pi["getAgentDir"];
  export const VERSION: string;
  export const getPackageDir: import("./pi-types.ts").Pi["getPackageDir"];
}
