import { useState } from "react";

import { ApiError, type Schemas, unwrap, useAction } from "../../api";
import { FormDialog, SelectField, TextArea, TextField } from "../../ui";
import { splitList } from "../policy/model";
import { KINDS, type Secret, type SecretKind, type Setting } from "./kinds";

const KIND_OPTIONS = Object.entries(KINDS).map(([value, { label }]) => ({ value: value as SecretKind, label }));
const CLIENT_AUTH = [
  { value: "", label: "Default" },
  { value: "basic", label: "In a Basic header" },
  { value: "body", label: "In the body" },
];

function parse(name: Setting["name"], text: string) {
  if (!text) return undefined;
  if (name === "scopes") return splitList(text);
  return name === "installation_id" ? Number(text) : text;
}

/** Makes a secret, or replaces `old`. */
export function SecretDialog({ old, onClose }: { old?: Secret; onClose: () => void }) {
  const [name, setName] = useState(old?.name ?? "");
  const [kind, setKind] = useState(old?.kind ?? "bearer");
  const [value, setValue] = useState("");
  const [typed, setTyped] = useState<Partial<Record<Setting["name"], string>>>({});
  const textOf = (field: Setting["name"]) => typed[field] ?? [old?.[field] ?? []].flat().join(", ");
  const bind = (field: Setting["name"]) => ({
    value: textOf(field),
    onChange: (text: string) => setTyped({ ...typed, [field]: text }),
  });
  const { settings, multiline, value: valueHint } = KINDS[kind];
  const save = useAction(
    async (api) => {
      const params = { path: { name } };
      if (!old) {
        const taken = await api.GET("/v1/secrets/{name}", { params }).catch((error: unknown) => {
          if (!(error instanceof ApiError && error.status === 404)) throw error;
        });
        if (taken) throw new Error(`A secret named ${name} exists. Use Replace in its row to change it.`);
      }
      const body: Schemas["PutSecret"] = {
        ...Object.fromEntries(settings.map((setting) => [setting.name, parse(setting.name, textOf(setting.name))])),
        kind,
        value,
        hosts: splitList(textOf("hosts")),
        env: textOf("env").trim() || undefined,
      };
      return unwrap(api.PUT("/v1/secrets/{name}", { params, body }));
    },
    { inline: true, success: "Secret saved", onSuccess: onClose },
  );
  const valueField = {
    label: "Value",
    required: true,
    hint: `${valueHint} Nobody can read it again.`,
    value,
    onChange: setValue,
  };
  return (
    <FormDialog
      wide
      title={old ? `Replace ${old.name}` : "New secret"}
      description={old && "Any change needs the value again. Running sandboxes use it from their next request on."}
      submit="Save secret"
      action={save}
      onSubmit={() => save.mutate()}
      onClose={onClose}
    >
      <div className="fields">
        {!old && (
          <TextField
            label="Name"
            mono
            required
            pattern="[\w.\-]*\w[\w.\-]*"
            hint="Letters, digits, _ . and -"
            value={name}
            onChange={setName}
          />
        )}
        <SelectField label="Kind" options={KIND_OPTIONS} value={kind} onChange={setKind} />
      </div>
      {multiline ? (
        <TextArea mono autoComplete="off" {...valueField} />
      ) : (
        <TextField type="password" autoComplete="new-password" {...valueField} />
      )}
      {settings.length > 0 && (
        <div className="fields">
          {settings.map(({ name: field, ...setting }) =>
            field === "client_auth" ? (
              <SelectField key={field} {...setting} options={CLIENT_AUTH} {...bind(field)} />
            ) : (
              <TextField
                key={field}
                {...setting}
                type={field === "installation_id" ? "number" : "text"}
                {...bind(field)}
              />
            ),
          )}
        </div>
      )}
      <TextField
        label="Hosts"
        mono
        required={kind !== "text"}
        placeholder="api.example.com, *.example.org"
        hint={`It is sent to these hosts and no others.${kind === "text" ? " Leave it empty to allow any." : ""}`}
        {...bind("hosts")}
      />
      <TextField
        label="Variable"
        mono
        placeholder="API_TOKEN"
        hint="Optional. In sandboxes it holds a placeholder, for programs that expect a key."
        {...bind("env")}
      />
    </FormDialog>
  );
}
