// Calls to the service, the key that they carry, and polling.
import { useEffect, useState } from "./libraries.js";

const KEY = "manyarms-key";
const TIMEOUT_MS = 15_000;
// A slow answer means a large experiment or a busy service, so polling then slows down.
const PAUSE_PER_ANSWER = 5;
const LONGEST_PAUSE_MS = 10_000;

// "refused" carries the reason that a key is needed; "changed" makes every poll ask again.
export const events = new EventTarget();
export const announceChange = () => events.dispatchEvent(new Event("changed"));

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export function setKey(key) {
  if (key) sessionStorage.setItem(KEY, key);
  else sessionStorage.removeItem(KEY);
  announceChange();
}

// A tag for paths: path`experiments/${name}`. They are relative, so a proxy may add a prefix.
export function path(parts, ...names) {
  if (names.some((name) => name === "." || name === "..")) {
    throw new Error('A browser cannot put the names "." and ".." in an address.');
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export async function call(method, address, body) {
  const headers = hasKey() ? { authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const reply = await fetch(address, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The service does not answer.");
  });
  const { status } = reply;
  if (reply.ok) return { status, content: await reply.json() };
  // A proxy's error page is not JSON.
  const { detail = `The service answered ${status}.` } = await reply.json().catch(() => ({}));
  const needsKey = status === 401 || status === 403;
  if (needsKey) events.dispatchEvent(new CustomEvent("refused", { detail: hasKey() ? detail : "" }));
  throw Object.assign(new Error(detail), { status, needsKey });
}

export const get = async (address) => (await call("GET", address)).content;

// The latest result of `load`. After a failure the last one stays, beside the error.
export function usePoll(load, everyMs, inputs) {
  const [state, setState] = useState({});
  useEffect(() => {
    let timer;
    let latest = 0;
    async function ask() {
      clearTimeout(timer);
      const [turn, started] = [++latest, performance.now()];
      if (document.hidden && turn > 1) return;
      const outcome = await load().then(
        (data) => ({ data, error: null, at: new Date() }),
        (error) => (error.needsKey || error.status === 404 ? { error, data: null } : { error }),
      );
      if (turn !== latest) return;
      setState((old) => ({ ...old, ...outcome }));
      const pause = Math.min(PAUSE_PER_ANSWER * (performance.now() - started), LONGEST_PAUSE_MS);
      if (!outcome.error?.needsKey) timer = setTimeout(ask, Math.max(everyMs, pause));
    }
    ask();
    events.addEventListener("changed", ask);
    document.addEventListener("visibilitychange", ask);
    return () => {
      latest += 1;
      clearTimeout(timer);
      events.removeEventListener("changed", ask);
      document.removeEventListener("visibilitychange", ask);
    };
  }, inputs);
  return state;
}

// Runs what a button or form asks for, and keeps its error.
export function useAction() {
  const [state, setState] = useState({});
  const handler = (work) => async (event) => {
    event.preventDefault();
    setState({ busy: true });
    try {
      await work(event);
      setState({});
    } catch (error) {
      setState({ error });
    }
  };
  return { ...state, handler };
}
