/** How often something happened in one bucket, out of how often it could have. */
export interface Rate {
  hits: number;
  trials: number;
}

/** From `start` up to, and not including, `end`. */
export interface Stretch {
  start: number;
  end: number;
}

/** What a split has to gain beyond the best of so many chance ones. Three hits and then three misses just do. */
const MARGIN = 4;

/**
 * Splits a series where its rate changes by more than chance, and gives the stretches in order. It takes the stretch that
 * is least like the rest by the binomial likelihood ratio, and does the same within each part. This is known as circular
 * binary segmentation.
 */
export function steadyStretches(rates: Rate[], start = 0, end = rates.length): Stretch[] {
  if (start === end) return [];
  const whole = totalOf(rates.slice(start, end));
  const ofWhole = logLikelihood(whole);
  const candidates = ((end - start) * (end - start + 1)) / 2;
  let [best, odd]: [number, Stretch | undefined] = [2 * Math.log(candidates) + MARGIN, undefined];
  for (let from = start; from < end; from++) {
    const inside = { hits: 0, trials: 0 };
    for (const [i, { hits, trials }] of rates.slice(from, end).entries()) {
      inside.hits += hits;
      inside.trials += trials;
      const outside = { hits: whole.hits - inside.hits, trials: whole.trials - inside.trials };
      const gain = 2 * (logLikelihood(inside) + logLikelihood(outside) - ofWhole);
      if (gain > best) [best, odd] = [gain, { start: from, end: from + i + 1 }];
    }
  }
  if (!odd) return [{ start, end }];
  return [
    ...steadyStretches(rates, start, odd.start),
    ...steadyStretches(rates, odd.start, odd.end),
    ...steadyStretches(rates, odd.end, end),
  ];
}

function totalOf(rates: Rate[]): Rate {
  return rates.reduce((a, b) => ({ hits: a.hits + b.hits, trials: a.trials + b.trials }), { hits: 0, trials: 0 });
}

function logLikelihood({ hits, trials }: Rate): number {
  const term = (count: number): number => (count > 0 ? count * Math.log(count / trials) : 0);
  return term(hits) + term(trials - hits);
}
