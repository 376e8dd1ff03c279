import { errorMessage, unwrap, useAction, useCompute } from "../../api";
import { SelectField } from "../../ui";
import { wholeList } from "../../ui/whole-list";
import { type Policy, renumber } from "./model";

export interface Editing {
  policy: Policy;
  onChange: (policy: Policy) => void;
}

/** Takes a changed draft once the server has found it valid, so that a mistake shows in the form that made it. */
export function useCheckedChange(onChange: Editing["onChange"], onClose: () => void) {
  const { mutate, isPending, error } = useAction(
    (api, policy: Policy) => unwrap(api.POST("/v1/policy/test", { body: { policy, url: "https://example.com/" } })),
    {
      inline: true,
      onSuccess(_, policy) {
        onChange(policy);
        onClose();
      },
    },
  );
  return { mutate, isPending, error: error && renumber(errorMessage(error)) };
}

export function SecretField({ value, onChange }: { value: string; onChange: (name: string) => void }) {
  const { data } = useCompute(["secrets", "whole"], (api) =>
    wholeList((query) => api.GET("/v1/secrets", { params: { query } })),
  );
  const names = data?.items.filter(({ kind }) => kind !== "text").map(({ name }) => name) ?? [];
  const options = [{ value: "", label: "None" }, ...names.map((name) => ({ value: name, label: name }))];
  if (value && !names.includes(value)) options.push({ value, label: data ? `${value} (not set)` : value });
  const hint = "The proxy adds it to the request. The sandbox never sees it.";
  return <SelectField label="Secret" hint={hint} value={value} onChange={onChange} options={options} />;
}
