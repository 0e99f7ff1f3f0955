/** How often to take a figure. BENCH_ROUNDS lowers it, for tuning. */
export const rounds = (usual) => Math.min(usual, Number(process.env.BENCH_ROUNDS ?? Infinity));
