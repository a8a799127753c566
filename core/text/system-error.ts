/** Why a file could not be used, as in `no space left on device (ENOSPC)`. Node's own message often lacks the file. */
export function causeOf(error: unknown): string {
  const { errno = 0, code } = error as NodeJS.ErrnoException;
  return `${process.getBuiltinModule("node:util").getSystemErrorMap().get(errno)?.[1] ?? "an error"} (${code})`;
}
