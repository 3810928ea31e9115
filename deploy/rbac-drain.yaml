# Only for --drain and retest --return, which cordon and annotate nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rackcheck-drain}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rackcheck-drain}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rackcheck-drain}
subjects:
  - {kind: ServiceAccount, name: rackcheck, namespace: rackcheck}
