# A DaskJob for the Dask operator, over TLS, reading and writing S3. Edit the image and the
# arguments, then:
#
#   deploy/certificates.sh keys /tls
#   kubectl create secret generic fieldlink-tls --from-file=keys
#   kubectl create secret generic fieldlink-s3 --from-env-file=aws.env
#   kubectl create configmap fieldlink-survey --from-file=survey.gpkg
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: fieldlink
spec:
  job:
    spec:
      restartPolicy: Never
      securityContext: &user {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: map
          image: &image registry.example.com/fieldlink:0.1.0
          command: [dask-submit, /opt/fieldlink/pipelines/agri_map.py]
          args: [s3://my-bucket/images, --fields, /survey/survey.gpkg, --label, crop,
                 --format, zarr, --out, s3://my-bucket/run]
          env: &env
            - &dask-config {name: DASK_CONFIG, value: /tls/dask.yaml}
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://fieldlink-scheduler:8786"}
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 300s}
          envFrom: &s3
            - secretRef: {name: fieldlink-s3}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - &mount-keys {name: tls, mountPath: /tls, readOnly: true}
            - {name: survey, mountPath: /survey, readOnly: true}
      volumes:
        - &keys {name: tls, secret: {secretName: fieldlink-tls, defaultMode: 288}}  # 0440
        - {name: survey, configMap: {name: fieldlink-survey}}
  cluster:
    spec:
      scheduler:
        spec:
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              # To scale down, the operator needs an HTTP response from the http-dashboard port; 404
              # is sufficient. The port has no authentication, so it serves no dashboard and no API.
              command: [dask, scheduler, --protocol, tls, --no-dashboard,
                        --dashboard-address, ":8787"]
              env:
                - *dask-config
                - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']"}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              volumeMounts: [*mount-keys]
          volumes: [*keys]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: fieldlink, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
      worker:
        replicas: 20
        spec:
          securityContext: *user
          containers:
            - name: worker
              image: *image
              # Keep --memory-limit equal to limits.memory: Dask's default divides it by the
              # node's core count.
              command: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1",
                        --memory-limit, 2GiB, --dashboard-address, "127.0.0.1:0"]
              env: *env
              envFrom: *s3
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              volumeMounts: [*mount-keys]
          volumes: [*keys]
