"""Builds are slow, so there are few. None names an image outside the stack's own site."""

import e2b
import pytest
from environment import eventually, unique
from flavours import everything, run


def finished(sdk, build):
    def probe():
        status = sdk.Template.get_build_status(build)
        return status if status.status.value in ("ready", "error") else None

    return eventually(probe)


def with_mark(mark):
    """Has no step that needs a sandbox."""
    return e2b.Template().from_base_image().set_envs({"MARK": mark})


@pytest.mark.once
def test_every_kind_of_step(sdk, create, tmp_path):
    for path in ("tool", "site/index.html", "site/deep/page", "a.conf", "b.conf", "c.other"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(f"text of {path}\n")
    template = (
        e2b.Template(file_context_path=tmp_path)
        .from_base_image()
        .copy("tool", "/opt/bin/renamed", user="root", mode=0o750)
        .set_workdir("/home/user/app")
        .copy("site", "public")
        .copy("*.conf", "conf/", gzip=False)
        .set_envs({"MODE": "built"})
        .run_cmd(["echo $(id -un) $MODE $PWD >made", "echo said in the build"])
        .run_cmd("id -un >/etc/made", user="root")
        .set_start_cmd("python3 -m http.server 8000 -d public", e2b.wait_for_port(8000))
    )
    name, logs = unique(), []
    build = sdk.Template.build(template, name, cpu_count=1, memory_mb=512, on_build_logs=logs.append)
    assert build.template_id == name
    assert [entry.message.strip() for entry in logs].count("said in the build") == 1

    box = create(name)
    assert (box.get_info().template_id, box.get_info().memory_mb) == (name, 512)
    assert run(box, "curl -sS 127.0.0.1:8000/deep/page") == "text of site/deep/page"
    assert run(box, "pwd; cat made /etc/made") == "/home/user/app\nuser built /home/user/app\nroot"
    assert run(box, "ls conf; stat -c %U conf/a.conf") == "a.conf\nb.conf\nuser"
    assert run(box, "stat -c '%U %a' /opt/bin/renamed") == "root 750"
    assert box.files.read("/opt/bin/renamed") == "text of tool\n"
    for ready in (
        e2b.wait_for_url("http://127.0.0.1:8000"),
        e2b.wait_for_process("python3"),
        e2b.wait_for_file("made"),
    ):
        assert box.commands.run(ready.get_cmd()).exit_code == 0
    assert sdk.Template.delete(name)


@pytest.mark.once
def test_a_dockerfile_on_another_template(sdk, create):
    parent, name = unique(), unique()
    sdk.Template.build(with_mark("parent"), parent)
    template = e2b.Template()
    steps = template.from_dockerfile("FROM api.test/replaced\nRUN echo $MARK >/made\nWORKDIR /srv\nUSER root\n")
    template.from_template(parent)
    sdk.Template.build(steps.set_ready_cmd(e2b.wait_for_file("/made")), name)
    assert run(create(name), "echo $(id -un) $PWD $(cat /made)") == "root /srv parent"
    assert sdk.Template.delete(name) and sdk.Template.delete(parent)


def test_builds_and_tags(sdk, create):
    Template, name = sdk.Template, unique()
    assert not Template.exists(name)
    first = Template.build(with_mark("first"), name, tags=["stable", "default"])
    second = Template.build_in_background(with_mark("second"), name, skip_cache=True)
    status = finished(sdk, second)
    assert (status.status.value, status.build_id, status.template_id) == ("ready", second.build_id, name)
    assert Template.get_build_status(second, logs_offset=len(status.log_entries)).log_entries == []
    assert Template.exists(name) and Template.alias_exists(name)
    assert "stable" in first.tags

    tagged = Template.assign_tags(f"{name}:stable", ["old", "brief"])
    assert (tagged.build_id, sorted(tagged.tags)) == (first.build_id, ["brief", "old"])
    Template.remove_tags(name, "brief")
    tags = {tag.tag: tag.build_id for tag in Template.get_tags(name)}
    assert tags == {"stable": first.build_id, "old": first.build_id, "default": second.build_id}
    assert run(create(f"{name}:old"), "echo $MARK") == "first"
    with pytest.raises(e2b.SandboxException, match="404"):
        create(f"{name}:brief")
    with pytest.raises(e2b.TemplateException, match="404"):
        Template.assign_tags(f"{name}:brief", "other")


@pytest.mark.since("2.68")
def test_references_lists_and_deletion(sdk, create):
    Template, name = sdk.Template, unique()
    first = Template.build(with_mark("first"), f"{name}:one")
    second = Template.build(with_mark("second"), name)
    assert run(create(name), "echo $MARK") == "second"
    assert run(create(f"{name}:{first.build_id}"), "echo $MARK") == "first"

    info = Template.get_info(name)
    assert (info.template_id, info.names, info.public, info.build_count) == (name, [name], False, 2)
    assert (info.build_status.value, info.default_build.build_id) == ("ready", second.build_id)
    [listed] = [info for info in everything(Template.list(limit=5)) if info.template_id == name]
    assert (listed.build_id, listed.build_count) == (second.build_id, 2)
    builds = everything(Template.list_builds(name, limit=1))
    assert [(build.build_id, build.tags) for build in builds] == [
        (second.build_id, ["default"]),
        (first.build_id, ["one"]),
    ]
    assert everything(Template.list_builds(name, tags=["one"])) == builds[1:]
    assert everything(Template.list_builds(name, statuses=[e2b.TemplateBuildStatus.ERROR])) == []

    assert (Template.delete(name), Template.delete(name), Template.exists(name)) == (True, False, False)
    with pytest.raises(e2b.TemplateNotFoundException):
        Template.get_info(name)


@pytest.mark.once
def test_a_step_that_fails(sdk, create):
    name = unique()
    build = sdk.Template.build_in_background(e2b.Template().from_base_image().run_cmd("echo why; exit 23"), name)
    status = finished(sdk, build)
    assert status.status.value == "error" and "23" in status.reason.message
    assert "why" in [entry.message.strip() for entry in status.log_entries]
    with pytest.raises(e2b.SandboxException):
        create(name)


@pytest.mark.once
@pytest.mark.parametrize(
    ("cause", "start", "options"),
    [
        ("missing", lambda new: new.from_template("missing"), {}),
        ("api.test/missing", lambda new: new.from_image("api.test/missing:1"), {}),
        ("400.*aws", lambda new: new.from_aws_registry("api.test/app", "id", "secret", "region"), {}),
        ("400.*gcp", lambda new: new.from_gcp_registry("api.test/app", {"type": "example"}), {}),
        ("400.*maxCpuCount", lambda new: new.from_base_image(), {"max_cpu_count": 4}),
        ("400.*maxMemoryMB", lambda new: new.from_base_image(), {"max_memory_mb": 4096}),
    ],
)
def test_a_build_that_cannot_start(sdk, cause, start, options):
    with pytest.raises(e2b.BuildException, match=cause):
        sdk.Template.build(start(e2b.Template()), unique(), **options)
