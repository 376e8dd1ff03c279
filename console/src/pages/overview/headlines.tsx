import { formatDuration, formatMib, formatMoney, formatNumber, Meter, plural, Stat } from "../../ui";
import type { Stats } from "./activity";
import { useBudget, usePools, useQuota } from "./queries";

const UNKNOWN = "—";

const total = (values: number[]) => values.reduce((sum, value) => sum + value, 0);

export function Headlines({ stats }: { stats?: Stats }) {
  const [quota, budget, pools] = [useQuota().data, useBudget().data, usePools().data?.items];
  const latency = stats?.points.findLast((point) => point.create_p50_seconds != null)?.create_p50_seconds;
  const over = (field: "created" | "denied") => total(stats?.points.map((point) => point[field]) ?? []);
  return (
    <div className="stats">
      <Stat
        label="Running"
        value={quota ? formatNumber(quota.used.sandboxes) : UNKNOWN}
        hint={quota && `${plural(quota.used.cpus, "CPU")} · ${formatMib(quota.used.memory_mib)}`}
      />
      <Stat
        label="Warm in pools"
        value={pools ? formatNumber(total(pools.map((pool) => pool.ready))) : UNKNOWN}
        hint={pools && `of ${formatNumber(total(pools.map((pool) => pool.target)))} wanted`}
      />
      <Stat
        label="Latest create time"
        value={latency == null ? UNKNOWN : formatDuration(latency)}
        hint={stats && `${formatNumber(over("created"))} created in this period`}
      />
      <Stat label="Denied" value={stats ? formatNumber(over("denied")) : UNKNOWN} hint="requests in this period" />
      <Stat
        label="Spent today"
        value={budget ? formatMoney(budget.spent_today_usd) : UNKNOWN}
        hint={budget && (budget.daily_usd == null ? "No daily budget" : `of ${formatMoney(budget.daily_usd)} a day`)}
      >
        {budget?.daily_usd != null && (
          <Meter label="Daily budget" value={budget.spent_today_usd} max={budget.daily_usd} />
        )}
      </Stat>
    </div>
  );
}
