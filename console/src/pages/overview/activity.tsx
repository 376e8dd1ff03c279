import { useLoad } from "../../api";
import { BarChart, Card, formatClock, formatDay, formatDuration, LineChart, Loaded } from "../../ui";

export function useStats(window: number) {
  return useLoad(["stats", window], (api) => api.GET("/v1/stats", { params: { query: { window_seconds: window } } }), {
    every: 5000,
    keepPrevious: true,
  });
}

export type Stats = NonNullable<ReturnType<typeof useStats>["data"]>;

// The chart's axis has whole steps, for which seconds are too coarse.
const toMilliseconds = (seconds?: number | null) => (seconds == null ? null : seconds * 1000);
const formatMilliseconds = (milliseconds: number) => formatDuration(milliseconds / 1000);

export function ActivityCharts({ stats, window }: { stats: ReturnType<typeof useStats>; window: number }) {
  const points = stats.data?.points ?? [];
  const x = points.map(({ time }) => (window > 86400 ? `${formatDay(time)} ` : "") + formatClock(time, window < 3600));
  return (
    <>
      <Card title="Running sandboxes">
        <Loaded query={stats}>
          {() => (
            <LineChart
              label="Running sandboxes"
              atLeast={4}
              x={x}
              scale="whole"
              empty="Nothing ran in this period"
              series={[{ name: "Running", values: points.map((point) => point.running) }]}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Create latency">
        <Loaded query={stats}>
          {() => (
            <LineChart
              label="Time to create a sandbox"
              x={x}
              scale="whole"
              format={formatMilliseconds}
              empty="Nothing was created in this period"
              series={[
                { name: "Median", values: points.map((point) => toMilliseconds(point.create_p50_seconds)) },
                { name: "99th percentile", values: points.map((point) => toMilliseconds(point.create_p99_seconds)) },
              ]}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Denied requests">
        <Loaded query={stats}>
          {() => (
            <BarChart
              label="Requests that the policy denied"
              atLeast={4}
              x={x}
              scale="whole"
              empty="Nothing was denied in this period"
              series={[{ name: "Denied", values: points.map((point) => point.denied), color: "var(--chart-4)" }]}
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}
