apiVersion: v1
kind: Secret
metadata: {name: aliyun, namespace: fairlead-system}
stringData:
  accessKeyId: REPLACE-ME
  secretAccessKey: REPLACE-ME
---
apiVersion: fairlead.dev/v1alpha1
kind: LoadBalancerProvider
metadata: {name: hangzhou-nlb}
spec:
  type: alibaba-nlb
  region: cn-hangzhou
  # An instance gets an address in the zone of each vSwitch, and needs two zones.
  network: {vpcId: vpc-1, subnetIds: [vsw-1, vsw-2]}
  credentials:
    secretRef: {name: aliyun}
---
# An internet instance for TCP and UDP, in front of the nodes that run the pods.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: default
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/hangzhou-nlb
  externalTrafficPolicy: Local
  selector: {app: web}
  ports:
    - {name: https, port: 443}
    - {name: quic, port: 443, protocol: UDP}
---
# An intranet instance that ends TLS and sends connections straight to pods. It needs Terway.
apiVersion: v1
kind: Service
metadata:
  name: api
  namespace: default
  annotations:
    service.beta.kubernetes.io/backend-type: eni
    service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type: intranet
    service.beta.kubernetes.io/alibaba-cloud-loadbalancer-protocol-port: TCPSSL:443
    service.beta.kubernetes.io/alibaba-cloud-loadbalancer-cert-id: cert-1
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/hangzhou-nlb
  selector: {app: api}
  ports:
    - {name: tls, port: 443, targetPort: 8080}
