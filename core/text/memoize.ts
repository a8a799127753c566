const MOST_ANSWERS = 4096;
const LONGEST_TEXT = 256;

/**
 * Keeps the recent results of a pure function, which changes nothing but its speed. Plan after plan names the same few
 * servers and URLs, and parsing and hashing those anew took a tenth of a warm plan.
 */
export function memoize<T extends string | boolean>(work: (text: string) => T): (text: string) => T {
  const answers = new Map<string, T>();
  return (text) => {
    if (text.length > LONGEST_TEXT) return work(text);
    let answer = answers.get(text);
    if (answer === undefined) {
      if (answers.size === MOST_ANSWERS) answers.clear();
      answer = work(text);
      answers.set(text, answer);
    }
    return answer;
  };
}
