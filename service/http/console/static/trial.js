// A real call to /choose, and its feedback.
import { announceChange, call, get, path, useAction } from "./api.js";
import { percent, price } from "./format.js";
import { html, useState } from "./libraries.js";
import { Card, Field, Name, Problem, fieldsOf } from "./parts.js";

// A feature may have any name, so its form field is named by its group and index.
const Feature = ({ name, kind, place }) => html`
  <${Field} label=${name}>
    ${Array.isArray(kind)
      ? html`<select name=${place}><option value="">none</option>${kind.map((value) => html`<option value=${value}>${value}</option>`)}</select>`
      : html`<input name=${place} type=${kind === "number" ? "number" : "text"} step="any" />`}
  <//>`;

const Features = ({ kinds, group }) =>
  Object.entries(kinds).map(([name, kind], index) => html`<${Feature} key=${name} name=${name} kind=${kind} place="${group}-${index}" />`);

const ItemFields = ({ kinds }) => html`
  <${Field} label="Item"><input name="item" required maxlength="200" placeholder="kettle" /><//>
  <${Field} label="List price"><input name="price" type="number" step="any" min="0" required /><//>
  <${Field} label="Unit cost"><input name="unit_cost" type="number" step="any" placeholder="as last sent" /><//>
  <${Features} kinds=${kinds} group="items" />`;

// Undefined, and so left out of the JSON, if no feature has a value.
function featuresOf(kinds, group, fields) {
  const given = Object.entries(kinds)
    .map(([name, kind], index) => [name, kind, fields[`${group}-${index}`]])
    .filter(([, , text]) => text !== "")
    .map(([name, kind, text]) => [name, kind === "number" ? Number(text) : text]);
  return given.length ? Object.fromEntries(given) : undefined;
}

function requestOf(experiment, { context, items }, fields) {
  const item = items && {
    id: fields.item,
    price: Number(fields.price),
    unit_cost: fields.unit_cost ? Number(fields.unit_cost) : undefined,
    features: featuresOf(items, "items", fields),
  };
  return { experiment, unit: fields.unit, item, context: featuresOf(context, "context", fields) };
}

function sampleCalls(experiment, { sticky, items }, outcome) {
  const request = { experiment, unit: sticky ? "user-17" : undefined, item: items && { id: "kettle", price: 40, unit_cost: 18 } };
  return `POST /choose\n${JSON.stringify(request).replace(',"item":', ',\n "item":')}\n\nPOST /feedback\n{"decision_id":"…",${outcome}}`;
}

async function blankRewards(name) {
  const { arms, reward } = await get(path`experiments/${name}`);
  return JSON.stringify(Object.fromEntries(arms.filter((arm) => !arm.paused).map((arm) => [arm.name, reward.min])));
}

export function Trial({ figures: { name, definition, full_feedback: needsAll } }) {
  const [{ decision, rewards, status }, setTrial] = useState({});
  const { busy, error, handler } = useAction();

  const choose = handler(async ({ target }) => {
    const rewards = needsAll && (await blankRewards(name));
    const { content } = await call("POST", "choose", requestOf(name, definition, fieldsOf(target)));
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
  const usual = definition.items ? Math.min(1, max) : max;
  return html`
    <${Card} id="trial" title="Try it" hint="These are real calls, and the experiment learns from them">
      <form class="fields" onSubmit=${choose}>
        ${definition.sticky > 0 && html`<${Field} label="Unit"><input name="unit" required maxlength="200" placeholder="user-17" /><//>`}
        ${definition.items && html`<${ItemFields} kinds=${definition.items} />`}
        <${Features} kinds=${definition.context} group="context" />
        <button class="primary" disabled=${busy}>Choose</button>
      </form>
      ${decision
        ? html`
          <p class="chosen"><b><${Name}>${decision.arm}<//></b>${decision.price != null && ` at ${price(decision.price)}`} with probability ${percent(decision.probability)}</p>
          <pre tabindex="0">${JSON.stringify(decision, null, 2)}</pre>
          <form class="fields" onSubmit=${send}>
            ${needsAll
              ? html`<${Field} label="Rewards" hint="of every arm"><input name="rewards" class="code" required defaultValue=${rewards} /><//>`
              : html`<${Field} label=${definition.items ? "Units bought" : "Reward"} hint="${min} to ${max}"><input name="reward" type="number" step="any" required defaultValue=${usual} /><//>`}
            <button disabled=${busy}>Send feedback</button>
            <output>${status && html`<span class="chip ${status === "applied" ? "good" : "warn"}">${status}</span>`}</output>
          </form>`
        : html`<pre tabindex="0">${sampleCalls(name, definition, needsAll ? '"rewards":{…}' : `"reward":${usual}`)}</pre>`}
      <${Problem} error=${error} />
    <//>`;
}
