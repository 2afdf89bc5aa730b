apiVersion: v1
kind: Service
metadata:
  name: tensorops
spec:
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
---
# A cluster IP would pin all of a gRPC client's calls to one pod. This name resolves to every
# ready pod instead, and a round_robin client, such as the SDK, picks one for each call.
apiVersion: v1
kind: Service
metadata:
  name: tensorops-grpc
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
