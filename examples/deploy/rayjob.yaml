# The t1 sweep on KubeRay 1.6 or later, from no workers up to 8, with its results in a bucket.
# Set IMAGE and BUCKET. Never applied to a cluster: only its pods' schema and its command were checked. See README.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: testbed-t1
spec:
  # The job sets RAY_ADDRESS. --resume starts in an empty folder too, so a retry carries on.
  entrypoint: testbed sweep t1 size=paper --out s3://BUCKET/t1 --resume
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # It runs the driver and no trial.
      template:
        spec:
          containers:
            - name: head
              image: IMAGE
              envFrom: [{secretRef: {name: testbed-bucket}}]
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: IMAGE
                envFrom: [{secretRef: {name: testbed-bucket}}] # The driver does not pass its credentials on.
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
