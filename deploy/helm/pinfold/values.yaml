# No value holds a secret: each names a Secret that you make.

image:
  repository: ""
  # The chart's appVersion when empty. It may end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

server:
  # Off for a workers-only installation.
  enabled: true
  replicas: 2
  # The `server:` section of the configuration file. temporal_address and object_store are required.
  config: {}
  # Every entry becomes a variable. It needs PINFOLD_DATABASE_URL, PINFOLD_MASTER_KEY and PINFOLD_OPERATOR_KEY.
  secret: ""
  # Holds PINFOLD_WORKER_KEY, with which workers join the namespace `default`.
  workerKeySecret: ""
  # Of type kubernetes.io/tls. Required unless behindTlsProxy is set.
  tlsSecret: ""
  behindTlsProxy: false
  # PEM certificates that Postgres's is checked against.
  databaseCa: ""
  # The first holds ca.crt; the second tls.crt and tls.key, for mutual TLS.
  temporalCaSecret: ""
  temporalClientSecret: ""
  # Longer than your load balancer takes to notice that a replica is stopping.
  shutdownDelaySeconds: 20
  serviceAccountAnnotations: {}
  # A fixed address for the Service, which hostAliases can then name.
  clusterIP: ""
  loadBalancer:
    enabled: false
    port: 443
    annotations: {}
    sourceRanges: []
  ingress:
    enabled: false
    className: ""
    annotations: {}
    hosts: []
    tlsSecret: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  env: {}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  extraVolumes: []
  extraVolumeMounts: []

# One DaemonSet for each entry, which overrides fleetDefaults. It runs on the nodes labelled pinfold/fleet=NAME.
fleets: {}

fleetDefaults:
  runtimes: [gvisor]
  # The `worker:` section of the configuration file: flags by their names with underscores, such as max_awake_sandboxes.
  config: {}
  # Holds PINFOLD_WORKER_KEY, which decides the execution namespace. server.workerKeySecret when empty.
  keySecret: ""
  # This release's Service when empty.
  serverUrl: ""
  # PEM certificates that the server's is checked against.
  serverCa: ""
  hostAliases: []
  # How long a worker may take to move its sandboxes away before its pod is replaced.
  drainSeconds: 540
  # The first start on a node builds the base image.
  startupSeconds: 1200
  maxUnavailable: 1
  # On the node, for state and caches. Its filesystem must allow programs to run.
  hostDir: /var/lib/pinfold
  # A ReadWriteMany claim that all fleets of one execution namespace share.
  volumesClaim: ""
  containerdSocket: /run/containerd/containerd.sock
  # A kata-static release archive to unpack on each node. Leave it out if the nodes have Kata.
  kata:
    archiveUrl: ""
    archiveSha256: ""
  gpu:
    enabled: false
    # Where the driver's files are on the node.
    driverRoot: /
  # Serve data calls on a port of the node. Otherwise the server relays them.
  direct:
    enabled: false
    port: 8422
    # May use $(NODE_NAME) and $(NODE_IP).
    url: ""
    tlsSecret: ""
  autoscaling:
    enabled: false
    prometheusUrl: ""
    # The execution namespace and GPU type whose demand counts. An empty type means every one.
    namespace: default
    gpuType: ""
    # Replaces the query that is made from those two.
    demandQuery: ""
    sandboxesPerNode: 50
    minNodes: 1
    maxNodes: 10
    scaleDownDelaySeconds: 600
  # The worker process alone. Sandboxes have cgroups of their own, outside the pod's.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  env: {}
  podLabels: {}
  podAnnotations: {}
  # Replaces the label pinfold/fleet=NAME.
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

metrics:
  # For the Prometheus Operator. networkPolicy.metricsFrom must admit Prometheus.
  podMonitor:
    enabled: false
    labels: {}
    # How Prometheus checks the certificates of the server, and of workers that have one.
    serverTlsConfig: {}
    workerTlsConfig: {}

networkPolicy:
  enabled: true
  # Peers that may call the API and workers' data ports. Empty means anyone.
  apiFrom: []
  # Peers that may read metrics. Empty means no one.
  metricsFrom: []
  # Rules that confine the server. Empty means that it may reach anything.
  serverEgress: []
  # Rules for what workers may reach besides DNS, the server and public addresses.
  workerEgress: []
