import type { components } from "../../api/schema";

export type Secret = components["schemas"]["SecretInfo"];
export type SecretKind = components["schemas"]["SecretKind"];

export interface Setting {
  name: keyof components["schemas"]["SecretSettings"];
  label: string;
  required?: boolean;
  hint?: string;
}

interface Kind {
  label: string;
  value: string;
  multiline?: boolean;
  settings: Setting[];
}

const scopes: Setting = { name: "scopes", label: "Scopes", hint: "Separated by commas or spaces." };

export const KINDS: Record<SecretKind, Kind> = {
  bearer: { label: "Bearer token", value: "The token.", settings: [] },
  basic: {
    label: "User name and password",
    value: "The password.",
    settings: [{ name: "username", label: "User name", required: true }],
  },
  header: {
    label: "Custom header",
    value: "The header's value.",
    settings: [
      { name: "header", label: "Header", required: true },
      { name: "prefix", label: "Prefix", hint: "Goes before the value, with any space that should follow it." },
    ],
  },
  text: { label: "Text", value: "Text that a sandbox's own header rules can name. No policy can.", settings: [] },
  aws_sigv4: {
    label: "AWS key",
    value: "The secret access key, then a space and the session token if there is one.",
    settings: [
      { name: "access_key_id", label: "Access key ID", required: true },
      { name: "region", label: "Region", hint: "By default the request tells it." },
      { name: "service", label: "Service", hint: "By default the request tells it." },
    ],
  },
  oauth2: {
    label: "OAuth2 client",
    value: "The client secret.",
    settings: [
      { name: "client_id", label: "Client ID", required: true },
      { name: "token_url", label: "Token URL", required: true },
      scopes,
      { name: "audience", label: "Audience" },
      { name: "client_auth", label: "Client authentication" },
    ],
  },
  github_app: {
    label: "GitHub App",
    value: "The app's private key, in PEM.",
    multiline: true,
    settings: [
      { name: "app_id", label: "App ID", required: true },
      { name: "installation_id", label: "Installation ID", hint: "By default it is looked up for each repository." },
      { name: "api_url", label: "API URL", hint: "For GitHub Enterprise Server." },
    ],
  },
  google_service_account: {
    label: "Google service account",
    value: "The contents of the JSON key file.",
    multiline: true,
    settings: [
      scopes,
      { name: "subject", label: "Subject", hint: "The user to act as, with domain-wide delegation." },
      { name: "token_url", label: "Token URL", hint: "By default the key file gives it." },
    ],
  },
};
