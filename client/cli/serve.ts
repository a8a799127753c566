import { serve } from "../../service/main.ts";
import { parse } from "./arguments.ts";

export async function serveCommand(args: string[]): Promise<number> {
  parse(args, {});
  await serve(process.env);
  return 0;
}
