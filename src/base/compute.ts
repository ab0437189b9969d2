/** Runs synchronous work that may take long. The CLI's implementation lets Ctrl-C stop it. */
export type Compute = <Result>(work: () => Result) => Promise<Result>;

export const computePlainly: Compute = async (work) => work();
