# kubectl apply -f docker/pod.yaml
#
# Needs Kubernetes 1.29 or later, the image in a registry of yours, and a claim named
# training-data that holds TFRecord files. The containers share only the socket's volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: prefetchd
data:
  sidecar.toml: |
    socket = "/run/prefetchd/train.sock"
    group = 10001  # the pod's fsGroup

    [streams.train]
    source = "/data"
    batch_size = 32
    shuffle = true
---
apiVersion: v1
kind: Pod
metadata:
  name: prefetchd-training
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    # An init container that restarts runs beside the trainer, and is stopped when that ends.
    - name: sidecar
      image: prefetchd
      imagePullPolicy: IfNotPresent
      restartPolicy: Always
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      resources:
        requests: { cpu: "2", memory: 1Gi }
        limits: { memory: 1Gi }  # the ring counts against this
      startupProbe:
        exec: { command: [prefetchd, status, /run/prefetchd/train.sock] }
        periodSeconds: 2
        timeoutSeconds: 10
        failureThreshold: 150
      volumeMounts:
        - { name: socket, mountPath: /run/prefetchd }
        - { name: cache, mountPath: /var/cache/prefetchd }
        - { name: config, mountPath: /etc/prefetchd, readOnly: true }
        - { name: data, mountPath: /data, readOnly: true }
  containers:
    - name: trainer
      image: prefetchd  # put your own image here, with prefetchd installed
      imagePullPolicy: IfNotPresent
      command: [python, /opt/prefetchd/trainer.py]
      securityContext:
        runAsUser: 10002
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: socket, mountPath: /run/prefetchd }
  volumes:
    - { name: socket, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
    - { name: cache, emptyDir: {} }
    - { name: config, configMap: { name: prefetchd } }
    - { name: data, persistentVolumeClaim: { claimName: training-data, readOnly: true } }
