// The dialog that creates an experiment: a short form, or the whole definition as JSON.
import { call, get, path, useAction } from "./api.js";
import { html, useEffect, useState } from "./libraries.js";
import { Dialog, Field, Problem, fieldsOf, linkTo } from "./parts.js";

const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

function definitionOf({ json, arms, policy, control, window }) {
  if (json !== undefined) return JSON.parse(json);
  return { arms: linesOf(arms), policy, ...(control && { control }), reward: { window } };
}

async function create(name, definition) {
  // PUT would replace an experiment of that name, so the service is first asked what it would do.
  const { status } = await call("PUT", path`experiments/${name}?dry_run=true&reset=true`, definition);
  if (status !== 201) throw new Error(`There is an experiment named “${name}” already; choose another name.`);
  await call("PUT", path`experiments/${name}`, definition);
}

export function CreateDialog({ onClose }) {
  const [policies, setPolicies] = useState([{ name: "auto" }]);
  const [policy, setPolicy] = useState("auto");
  const [arms, setArms] = useState([]);
  const [json, setJson] = useState(null);
  const { busy, error, handler } = useAction();
  // Without the list, the default policy and JSON still work.
  useEffect(() => void get("policies").then((reply) => setPolicies(reply.policies), () => {}), []);

  const submit = handler(async ({ target }) => {
    const fields = fieldsOf(target);
    const name = fields.name.trim();
    await create(name, definitionOf(fields));
    onClose();
    location.hash = linkTo(name);
  });
  const editAsJson = ({ target }) => setJson(JSON.stringify(definitionOf(fieldsOf(target.form)), null, 2));

  const form = html`
    <${Field} label="Arms" hint="one a line">
      <textarea name="arms" rows="4" required placeholder=${"red\ngreen"}
        onInput=${({ target }) => setArms([...new Set(linesOf(target.value))])} />
    <//>
    <${Field} label="Policy">
      <select name="policy" value=${policy} onChange=${({ target }) => setPolicy(target.value)}>
        ${policies.map(({ name }) => html`<option key=${name}>${name}</option>`)}
      </select>
      <small>${policies.find(({ name }) => name === policy)?.summary}</small>
    <//>
    <div class="fields">
      <${Field} label="Control" hint="what you serve today">
        <select name="control">
          <option value="">none</option>
          ${arms.map((arm) => html`<option key=${arm} value=${arm}>${arm}</option>`)}
        </select>
      <//>
      <${Field} label="Feedback window"><input name="window" required defaultValue="1h" /><//>
    </div>`;
  const editor = html`
    <${Field} label="Definition" hint="prices, context, holdout and every other field">
      <textarea name="json" class="code" rows="14" spellcheck=${false} defaultValue=${json} />
    <//>`;
  return html`
    <${Dialog} title="New experiment" onClose=${onClose} onSubmit=${submit}>
      <${Field} label="Name"><input name="name" required pattern=".*\\S.*" maxlength="200" placeholder="banner" autocomplete="off" /><//>
      ${json === null ? form : editor}
      <${Problem} error=${error} />
      <footer>
        ${json === null && html`<button type="button" class="quiet" onClick=${editAsJson}>Edit as JSON</button>`}
        <button type="button" onClick=${onClose}>Cancel</button>
        <button class="primary" disabled=${busy}>Create</button>
      </footer>
    <//>`;
}
