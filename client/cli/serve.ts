import { parse } from "./arguments.ts";

export async function serveCommand(args: string[]): Promise<number> {
  parse(args, {});
  const { serve } = await import("../../service/main.ts");
  await serve(process.env);
  return 0;
}
