import { useState } from "react";

import { type Schemas, useAction } from "../../api";
import { FormDialog, NumberField, SelectField, TextField } from "../../ui";
import { ACTIONS } from "./owner";

interface Props {
  breaker: Schemas["Breaker"];
  onClose: () => void;
}

const OPTIONS = Object.entries(ACTIONS).map(([value, label]) => ({ value: value as Schemas["BreakerAction"], label }));

export function TripDialog({ breaker, onClose }: Props) {
  const [detail, setDetail] = useState("");
  const [action, setAction] = useState(breaker.settings.action ?? "pause");
  const [cooldown, setCooldown] = useState<number>();
  const body = { detail: detail.trim() || undefined, action, cooldown_seconds: cooldown };
  const trip = useAction((api) => api.POST("/v1/breakers/{id}/trip", { params: { path: { id: breaker.id } }, body }), {
    inline: true,
    success: "Breaker opened",
    onSuccess: onClose,
  });
  return (
    <FormDialog
      danger
      title="Trip the breaker?"
      description="New sandboxes, forks, resumes and tasks are refused while it is open."
      submit="Trip"
      action={trip}
      onSubmit={() => trip.mutate()}
      onClose={onClose}
    >
      <TextField label="Reason" hint="Refused callers are told this." value={detail} onChange={setDetail} />
      <SelectField label="Running sandboxes" options={OPTIONS} value={action} onChange={setAction} />
      <NumberField
        label="Seconds to stay open"
        placeholder="Until it is reset"
        value={cooldown}
        onChange={setCooldown}
      />
    </FormDialog>
  );
}

interface Threshold {
  amount?: number;
  seconds?: number;
}

function ThresholdFields({
  label,
  whole,
  value,
  onChange,
}: {
  label: string;
  whole?: boolean;
  value: Threshold;
  onChange: (value: Threshold) => void;
}) {
  return (
    <div className="fields" role="group" aria-label={label}>
      <NumberField
        label={label}
        placeholder="Off"
        step={whole ? 1 : "any"}
        value={value.amount}
        onChange={(amount) => onChange({ ...value, amount })}
      />
      <NumberField
        label="Within seconds"
        required
        min={1}
        max={86400}
        disabled={value.amount === undefined}
        value={value.seconds}
        onChange={(seconds) => onChange({ ...value, seconds })}
      />
    </div>
  );
}

const fromCount = (old?: Schemas["CountThreshold"] | null): Threshold => ({
  amount: old?.count,
  seconds: old?.window_seconds ?? 60,
});
const toCount = ({ amount, seconds = 60 }: Threshold) =>
  amount === undefined ? null : { count: amount, window_seconds: seconds };

export function SettingsDialog({ breaker, onClose }: Props) {
  const [settings, setSettings] = useState(breaker.settings);
  const set = (change: Schemas["BreakerSettings"]) => setSettings({ ...settings, ...change });
  const [spend, setSpend] = useState<Threshold>({
    amount: settings.spend_rate?.cost_usd,
    seconds: settings.spend_rate?.window_seconds ?? 60,
  });
  const [failures, setFailures] = useState(fromCount(settings.failures));
  const [denials, setDenials] = useState(fromCount(settings.denied_egress_alert));
  const [resumes, setResumes] = useState(fromCount(settings.resumes_alert));
  const body = {
    ...settings,
    spend_rate: spend.amount === undefined ? null : { cost_usd: spend.amount, window_seconds: spend.seconds ?? 60 },
    failures: toCount(failures),
    denied_egress_alert: toCount(denials),
    resumes_alert: toCount(resumes),
  };
  const save = useAction(
    (api) => api.PUT("/v1/breakers/{id}/settings", { params: { path: { id: breaker.id } }, body }),
    { inline: true, success: "Breaker saved", onSuccess: onClose },
  );
  return (
    <FormDialog
      wide
      title="Breaker settings"
      description="Leave a threshold empty to turn it off. Alerts trip nothing."
      submit="Save"
      action={save}
      onSubmit={() => save.mutate()}
      onClose={onClose}
    >
      <ThresholdFields label="Trip on spending (USD)" value={spend} onChange={setSpend} />
      <ThresholdFields whole label="Trip on failures" value={failures} onChange={setFailures} />
      <div className="fields">
        <SelectField
          label="When it trips"
          options={OPTIONS}
          value={settings.action ?? "pause"}
          onChange={(action) => set({ action })}
        />
        <NumberField
          label="Seconds to stay open"
          required
          value={settings.cooldown_seconds}
          onChange={(cooldown_seconds) => set({ cooldown_seconds })}
        />
      </div>
      <div className="fields">
        <NumberField
          label="Probes"
          hint="Let in while it is half open."
          required
          step={1}
          value={settings.probes}
          onChange={(probes) => set({ probes })}
        />
        <NumberField
          label="Probe seconds"
          hint="It closes if nothing fails in this time."
          required
          value={settings.probe_seconds}
          onChange={(probe_seconds) => set({ probe_seconds })}
        />
      </div>
      <ThresholdFields whole label="Alert on denied requests" value={denials} onChange={setDenials} />
      <ThresholdFields whole label="Alert on resumes" value={resumes} onChange={setResumes} />
    </FormDialog>
  );
}
