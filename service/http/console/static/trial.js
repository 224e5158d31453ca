// A real call to /choose, and its feedback.
import { announceChange, call, get, path, useAction } from "./api.js";
import { percent } from "./format.js";
import { html, useState } from "./libraries.js";
import { Card, Field, Name, Problem, fieldsOf } from "./parts.js";

// A feature may have any name, so its form field is named by its index.
const Feature = ({ name, kind, place }) => html`
  <${Field} label=${name}>
    ${Array.isArray(kind)
      ? html`<select name=${place}><option value="">none</option>${kind.map((value) => html`<option value=${value}>${value}</option>`)}</select>`
      : html`<input name=${place} type=${kind === "number" ? "number" : "text"} step="any" />`}
  <//>`;

function requestOf(experiment, features, fields) {
  const context = features
    .map(([name, kind], place) => [name, fields[place] && kind === "number" ? Number(fields[place]) : fields[place]])
    .filter(([, value]) => value !== "");
  return { experiment, ...(fields.unit && { unit: fields.unit }), ...(context.length && { context: Object.fromEntries(context) }) };
}

async function blankRewards(name) {
  const { arms, reward } = await get(path`experiments/${name}`);
  return JSON.stringify(Object.fromEntries(arms.filter((arm) => !arm.paused).map((arm) => [arm.name, reward.min])));
}

export function Trial({ figures: { name, definition, full_feedback: needsAll } }) {
  const [{ decision, rewards, status }, setTrial] = useState({});
  const { busy, error, handler } = useAction();
  const features = Object.entries(definition.context);

  const choose = handler(async ({ target }) => {
    const rewards = needsAll && (await blankRewards(name));
    const { content } = await call("POST", "choose", requestOf(name, features, fieldsOf(target)));
    setTrial({ decision: content, rewards });
    announceChange();
  });
  const send = handler(async ({ target }) => {
    const { reward, rewards: all } = fieldsOf(target);
    const outcome = needsAll ? { rewards: JSON.parse(all) } : { reward: Number(reward) };
    setTrial({ decision, rewards });
    const { content } = await call("POST", "feedback", { decision_id: decision.decision_id, ...outcome });
    setTrial({ decision, rewards, status: content.status });
    announceChange();
  });

  const { min, max } = definition.reward;
  return html`
    <${Card} id="trial" title="Try it" hint="These are real calls, and the experiment learns from them">
      <form class="fields" onSubmit=${choose}>
        ${definition.sticky > 0 && html`<${Field} label="Unit"><input name="unit" required maxlength="200" placeholder="user-17" /><//>`}
        ${features.map(([feature, kind], place) => html`<${Feature} key=${feature} name=${feature} kind=${kind} place=${place} />`)}
        <button class="primary" disabled=${busy}>Choose</button>
      </form>
      ${decision
        ? html`
          <p class="chosen"><b><${Name}>${decision.arm}<//></b> with probability ${percent(decision.probability)}</p>
          <pre tabindex="0">${JSON.stringify(decision, null, 2)}</pre>
          <form class="fields" onSubmit=${send}>
            ${needsAll
              ? html`<${Field} label="Rewards" hint="of every arm"><input name="rewards" class="code" required defaultValue=${rewards} /><//>`
              : html`<${Field} label="Reward" hint="${min} to ${max}"><input name="reward" type="number" step="any" required defaultValue=${max} /><//>`}
            <button disabled=${busy}>Send feedback</button>
            <output>${status && html`<span class="chip ${status === "applied" ? "good" : "warn"}">${status}</span>`}</output>
          </form>`
        : html`<pre tabindex="0">${`POST /choose\n${JSON.stringify({ experiment: name })}\n\nPOST /feedback\n{"decision_id":"…",${needsAll ? '"rewards":{…}' : `"reward":${max}`}}`}</pre>`}
      <${Problem} error=${error} />
    <//>`;
}
