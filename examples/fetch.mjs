// Gets a decision and sends its reward, using only fetch. Run code like this on your server,
// because a browser would expose the key.
//
//   manyarms apply examples/shop.yaml
//   node examples/fetch.mjs

import { randomUUID } from "node:crypto";

const url = process.env.MANYARMS_URL ?? "http://127.0.0.1:8000";
const key = process.env.MANYARMS_KEY;

class Unavailable extends Error {}

// Tries twice. Both attempts send the same request_id or event_id, so nothing counts twice.
async function post(path, body) {
  let cause;
  for (let attempt = 0; attempt < 2; attempt++) {
    let response, answer;
    try {
      response = await fetch(url + path, {
        method: "POST",
        headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(500),
      });
      answer = await response.json();
    } catch (error) {
      cause = error;
      continue;
    }
    if (response.ok) return answer;
    cause = new Error(answer.detail);
    if (response.status < 500) throw cause;
  }
  throw new Unavailable(`No answer from ${url}`, { cause });
}

async function choose(experiment, fields, defaultArm) {
  try {
    return await post("/choose", { experiment, request_id: randomUUID(), ...fields });
  } catch (error) {
    if (!(error instanceof Unavailable)) throw error;
    return { arm: defaultArm, decision_id: null, reason: "fallback" };
  }
}

async function feedback(decision, reward) {
  if (decision.decision_id === null) return "ignored";
  const event = { decision_id: decision.decision_id, reward, event_id: randomUUID() };
  return (await post("/feedback", event)).status;
}

const decision = await choose("headline", { unit: randomUUID() }, "plain");
const status = await feedback(decision, 1);
console.log(JSON.stringify({ arm: decision.arm, reason: decision.reason, status }));
