# The operator must run with --pools=own or --pools=openyurt.
apiVersion: v1
kind: Secret
metadata: {name: aliyun-edge, namespace: fairlead-system}
stringData:
  accessKeyId: REPLACE-ME
  secretAccessKey: REPLACE-ME
---
apiVersion: fairlead.dev/v1alpha1
kind: LoadBalancerProvider
metadata: {name: edge}
spec:
  type: alibaba-elb
  region: cn-hangzhou
  classes: [alibabacloud.com/elb]   # only where the vendor's ELB controller is off
  credentials:
    secretRef: {name: aliyun-edge}
---
# Its nodes have the labels apps.openyurt.io/nodepool=chengdu and alibabacloud.com/ens-instance-id.
apiVersion: apps.openyurt.io/v1beta2
kind: NodePool
metadata:
  name: chengdu
  labels: {tier: edge}
  annotations:
    alibabacloud.com/ens-region-id: cn-chengdu-telecom-3
    alibabacloud.com/ens-network-id: n-1
    alibabacloud.com/ens-vswitch-id: vsw-1
spec:
  type: Edge
---
# An ELB and an EIP in each pool, in front of the nodes that run the pods.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: default
  annotations:
    service.openyurt.io/nodepool-labelselector: tier=edge
    service.beta.kubernetes.io/alibaba-cloud-loadbalancer-eip-bandwidth: "50"
spec:
  type: LoadBalancer
  loadBalancerClass: alibabacloud.com/elb
  externalTrafficPolicy: Local
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
# A listener on your own ELB, which other Services can share.
apiVersion: v1
kind: Service
metadata:
  name: api
  namespace: default
  annotations:
    service.openyurt.io/nodepool-labelselector: tier=edge
    service.openyurt.io/elb-force-override-listeners: "true"
    service.beta.kubernetes.io/alibaba-cloud-loadbalancer-managed-by-user: "true"
    fairlead.dev/instance-id: chengdu=lb-1
spec:
  type: LoadBalancer
  loadBalancerClass: alibabacloud.com/elb
  selector: {app: api}
  ports:
    - {name: https, port: 443, targetPort: 8443}
