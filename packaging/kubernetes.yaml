# rping between two pods, with no privileges and no device plug-in. Build packaging/Dockerfile, put
# the image where the cluster can pull it, and name it in place of `rxe` below.
#
#   kubectl apply --filename packaging/kubernetes.yaml
#   kubectl logs --follow job/rdma-client

# Headless, so that the name is the pod's own address: RoCE cannot pass through a translated one.
apiVersion: v1
kind: Service
metadata:
  name: rdma-server
spec:
  clusterIP: None
  selector:
    app: rdma-server
  ports:
    - name: roce
      protocol: UDP
      port: 4791
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma-server
  labels:
    app: rdma-server
spec:
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: server
      image: rxe
      imagePullPolicy: IfNotPresent
      command: [rxe, run, --netdev, eth0, --, rping, -s, -P]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rdma-client
spec:
  template:
    spec:
      # It fails until the server's name resolves.
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: client
          image: rxe
          imagePullPolicy: IfNotPresent
          command: [rxe, run, --netdev, eth0, --, rping, -c, -a, rdma-server, -C, "5", -V, -v]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
