# Every option at once.
image: {repository: registry.example.com/pinfold, tag: 1.2.3, pullSecrets: [registry]}
server:
  secret: pinfold-server
  workerKeySecret: pinfold-worker
  tlsSecret: pinfold-tls
  databaseCa: DATABASE-CA-PEM
  temporalCaSecret: temporal-ca
  temporalClientSecret: temporal-client
  config:
    temporal_address: temporal.example.com:7233
    temporal_tls: true
    temporal_server_name: temporal.example.com
    object_store: gs://example-bucket/pinfold
    oidc_issuer: https://login.example.com
    oidc_audience: pinfold
    pool_size: 8
    upstream_ca: [/etc/pinfold/upstream/ca.crt]
  loadBalancer: {enabled: true, sourceRanges: [192.0.2.0/24]}
  env: {RUST_LOG: info}
  priorityClassName: important
  extraVolumes: [{name: upstream, configMap: {name: upstream-ca}}]
  extraVolumeMounts: [{name: upstream, mountPath: /etc/pinfold/upstream}]
fleetDefaults:
  serverCa: SERVER-CA-PEM
  volumesClaim: pinfold-volumes
  autoscaling: {enabled: true, prometheusUrl: "http://prometheus.monitoring.svc:9090"}
fleets:
  gvisor:
    maxUnavailable: 10%
    config: {max_disk_mib: 4000000, max_awake_sandboxes: 200}
    direct: {enabled: true, url: "https://$(NODE_NAME).workers.example.com:8422", tlsSecret: worker-tls}
  kata:
    runtimes: [kata]
    kata:
      archiveUrl: https://downloads.example.com/kata-static.tar.zst
      archiveSha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  gpu:
    gpu: {enabled: true}
    autoscaling: {gpuType: h100, minNodes: 0, sandboxesPerNode: 8}
  trusted:
    runtimes: [gvisor, container]
    keySecret: pinfold-worker-trusted
    volumesClaim: ""
    gpu: {enabled: true, driverRoot: /run/nvidia/driver}
    nodeSelector: {example.com/pool: trusted}
    autoscaling: {enabled: false}
metrics:
  podMonitor:
    enabled: true
    labels: {release: prometheus}
    serverTlsConfig: {serverName: pinfold.example.com}
networkPolicy:
  apiFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  serverEgress: [{ports: [{port: 443}, {port: 5432}, {port: 7233}]}]
  workerEgress: [{to: [{ipBlock: {cidr: 10.9.0.0/24}}]}]
