import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";

import { ConfigurationError } from "../errors/index.js";
import { base, isCredential, parseUrl } from "./address.js";

/** Fills in what is missing from the environment, and then from the running `pinfold dev`. */
export function discover(givenUrl: string | undefined, givenKey: string | undefined): { url: URL; apiKey: string } {
  const address = givenUrl ?? variable("PINFOLD_URL");
  const key = givenKey ?? variable("PINFOLD_API_KEY");
  const file = connectionFile();
  const dev = address === undefined || key === undefined ? readConnection(file) : undefined;
  const text = address ?? dev?.url;
  if (text === undefined) {
    const remedy = "start one with `sudo pinfold dev`, or set PINFOLD_URL and PINFOLD_API_KEY";
    throw new ConfigurationError(`no Pinfold is running here (${file} is missing or unreadable); ${remedy}`);
  }
  const url = parseUrl(text);
  if (!url) throw new ConfigurationError("the server's address is not valid; write it like http://127.0.0.1:8080");
  // The file's key goes only to the server that wrote it.
  const apiKey = (key ?? (dev && parseUrl(dev.url)?.href === url.href ? dev.apiKey : undefined))?.trim();
  if (apiKey === undefined) throw new ConfigurationError(`there is no key for ${base(url)}; set PINFOLD_API_KEY`);
  if (!isCredential(apiKey)) throw new ConfigurationError("the key is empty, or has characters that no key has");
  return { url, apiKey };
}

function variable(name: string): string | undefined {
  const value = process.env[name];
  return value === "" ? undefined : value;
}

function connectionFile(): string {
  const configured = variable("XDG_DATA_HOME");
  const data = configured && isAbsolute(configured) ? configured : join(homedir(), ".local/share");
  return join(data, "pinfold/dev/connection.json");
}

/** What went wrong is dropped, because a syntax error would quote the file's keys. */
function readConnection(file: string): { url: string; apiKey: string } | undefined {
  try {
    const { url, api_key: apiKey } = JSON.parse(readFileSync(file, "utf8")) as Record<string, unknown>;
    return typeof url === "string" && typeof apiKey === "string" ? { url, apiKey } : undefined;
  } catch {
    return undefined;
  }
}
