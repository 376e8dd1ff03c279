interface Dispatcher {
  dispatch(options: object, handler: object): boolean;
}

function globalDispatcher(version: number): Dispatcher | undefined {
  return (globalThis as Record<symbol, Dispatcher | undefined>)[Symbol.for(`undici.globalDispatcher.${version}`)];
}

const dispatcher: Dispatcher = {
  dispatch(options, handler) {
    // The second version has another kind of handler.
    const usual = ("onRequestStart" in handler ? globalDispatcher(2) : undefined) ?? globalDispatcher(1);
    if (!usual) throw new TypeError("this `fetch` is not that of Node.js");
    return usual.dispatch({ ...options, headersTimeout: 0 }, handler);
  },
};

/** Options with which `fetch` uses the process's own connections, and waits over five minutes for a reply. */
export const PATIENT = { dispatcher } as unknown as RequestInit;
