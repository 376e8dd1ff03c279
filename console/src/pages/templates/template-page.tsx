import { Download, Hammer, Trash2 } from "lucide-react";
import { useNavigate, useParams } from "react-router";

import { useApiUrl, useLoad, useTextStream } from "../../api";
import {
  Alert,
  Card,
  CodeBlock,
  ConfirmButton,
  DownloadLink,
  formatDuration,
  Id,
  KeyValues,
  Loaded,
  LogView,
  Page,
  secondsBetween,
  StateBadge,
  Time,
} from "../../ui";
import { DialogButton } from "../../ui/dialog-button";
import { describeResources } from "../../ui/resources";
import { BuildForm } from "./build-form";
import { commandText, describeStep, referenceOf, sourceOf, type Template } from "./model";
import { StartSandbox } from "./start-sandbox";

export function TemplatePage() {
  const { id = "" } = useParams();
  const query = useLoad(["template", id], (api) => api.GET("/v1/templates/{id}", { params: { path: { id } } }), {
    every: 2000,
  });
  const { data } = query;
  return (
    <Page
      title={data ? referenceOf(data) : "Template"}
      back={{ to: "/templates", label: "Templates" }}
      badge={data && <StateBadge state={data.state} />}
      actions={data && <Actions template={data} />}
    >
      <Loaded query={query}>
        {(template) => (
          <>
            {template.failure_detail && (
              <Alert tone="danger" title="The build failed">
                {template.failure_detail}
              </Alert>
            )}
            <div className="split">
              <div className="stack">
                <BuildLog id={template.id} />
                {template.steps?.[0] && (
                  <Card title="Steps">
                    <CodeBlock label="Build steps">{template.steps.map(describeStep).join("\n")}</CodeBlock>
                  </Card>
                )}
              </div>
              <Card title="Details">
                <KeyValues
                  items={[
                    ["Id", <Id id={template.id} />],
                    ["Current", template.current ? `Yes: ${template.name} means this version` : "No"],
                    ["Built on", sourceOf(template)],
                    ["Digest", template.image_digest && <span className="mono break">{template.image_digest}</span>],
                    ["Size", describeResources(template.resources)],
                    [
                      "Service",
                      template.start && <span className="mono break">{commandText(template.start.command)}</span>,
                    ],
                    ["Created", <Time at={template.created_at} />],
                    ["Build time", formatDuration(secondsBetween(template.created_at, template.ended_at))],
                  ]}
                />
              </Card>
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}

function BuildLog({ id }: { id: string }) {
  const urlOf = useApiUrl();
  const stream = useTextStream(id, (api, offset, signal) =>
    api.GET("/v1/templates/{id}/logs", {
      params: { path: { id }, query: { offset, follow: true } },
      parseAs: "stream",
      signal,
    }),
  );
  return (
    <Card
      title="Build log"
      actions={
        <DownloadLink small icon={Download} href={urlOf(`/v1/templates/${id}/logs`)} download={`${id}.log`}>
          Download
        </DownloadLink>
      }
    >
      <LogView label="Build log" stream={stream} />
    </Card>
  );
}

function Actions({ template }: { template: Template }) {
  const navigate = useNavigate();
  const { id, state } = template;
  const reference = referenceOf(template);
  return (
    <>
      {!template.implicit && (
        <DialogButton icon={Hammer} needs="member" dialog={(close) => <BuildForm from={template} onClose={close} />}>
          New version
        </DialogButton>
      )}
      <ConfirmButton
        icon={Trash2}
        needs="member"
        question={`Delete ${reference}?`}
        detail={state === "building" ? "This cancels its build." : "Sandboxes that run or are paused carry on."}
        confirm="Delete"
        success="Version deleted"
        run={(api) => api.DELETE("/v1/templates/{id}", { params: { path: { id } } })}
        onDone={() => void navigate("/templates")}
      >
        Delete
      </ConfirmButton>
      {state === "ready" && (
        <StartSandbox
          variant="primary"
          body={template.implicit ? { image: template.image } : { template: reference }}
        />
      )}
    </>
  );
}
