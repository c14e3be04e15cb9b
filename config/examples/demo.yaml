# What `cargo xtask demo` applies. Its cluster has nodes for five cloud products, with a provider and a NodePool
# for each: slb, elb, clb, blb and nlb. With `Local`, each instance gets only the nodes that run the pods.

# An Alibaba SLB of its own, for TCP and UDP.
apiVersion: v1
kind: Service
metadata:
  name: web
  labels: {example: demo}
  annotations:
    service.beta.kubernetes.io/alibaba-cloud-loadbalancer-scheduler: wrr
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/slb
  externalTrafficPolicy: Local
  ports:
    - {name: http, port: 8080}
    - {name: dns, port: 5353, protocol: UDP}
---
# An Alibaba NLB, which has a host name, and an address in each of two zones.
apiVersion: v1
kind: Service
metadata:
  name: game
  labels: {example: demo}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/nlb
  externalTrafficPolicy: Local
  ports:
    - {name: lobby, port: 8080}
    - {name: play, port: 7777, protocol: UDP}
---
# Two Services on one Volcengine CLB.
apiVersion: v1
kind: Service
metadata:
  name: shop
  labels: {example: demo}
  annotations: {fairlead.dev/share-group: storefront}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/clb
  externalTrafficPolicy: Local
  ports: [{name: http, port: 8081}]
---
apiVersion: v1
kind: Service
metadata:
  name: blog
  labels: {example: demo}
  annotations: {fairlead.dev/share-group: storefront}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/clb
  externalTrafficPolicy: Local
  ports: [{name: http, port: 8082}]
---
# Three Services that ask for one port, in a share group that picks their ports and grows.
apiVersion: v1
kind: Service
metadata:
  name: room-1
  labels: {example: demo}
  annotations: {fairlead.dev/share-group: rooms, fairlead.dev/ports: auto}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/clb
  externalTrafficPolicy: Local
  ports: [{name: play, port: 7777}]
---
apiVersion: v1
kind: Service
metadata:
  name: room-2
  labels: {example: demo}
  annotations: {fairlead.dev/share-group: rooms, fairlead.dev/ports: auto}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/clb
  externalTrafficPolicy: Local
  ports: [{name: play, port: 7777}]
---
apiVersion: v1
kind: Service
metadata:
  name: room-3
  labels: {example: demo}
  annotations: {fairlead.dev/share-group: rooms, fairlead.dev/ports: auto}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/clb
  externalTrafficPolicy: Local
  ports: [{name: play, port: 7777}]
---
# A private Baidu BLB that sends traffic straight to the pods.
apiVersion: v1
kind: Service
metadata:
  name: api
  labels: {example: demo}
  annotations: {fairlead.dev/exposure: private, fairlead.dev/backends: pods}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/blb
  ports: [{name: http, port: 8080}]
---
# An edge ELB in each selected pool, in the vendor's own words.
apiVersion: v1
kind: Service
metadata:
  name: edge
  labels: {example: demo}
  annotations: {service.openyurt.io/nodepool-labelselector: cloud=elb}
spec:
  type: LoadBalancer
  loadBalancerClass: alibabacloud.com/elb
  ports: [{name: http, port: 8080}]
---
# One Service on all five products: each pool names its provider.
apiVersion: v1
kind: Service
metadata:
  name: global
  labels: {example: demo}
  annotations: {service.openyurt.io/nodepool-labelselector: cloud}
spec:
  type: LoadBalancer
  loadBalancerClass: fairlead.dev/pools
  ports: [{name: http, port: 8080}]
---
# A ClusterIP Service, which gets its load balancer from a binding that a person wrote.
apiVersion: v1
kind: Service
metadata:
  name: admin
  labels: {example: demo}
spec:
  ports: [{name: http, port: 8080}]
---
apiVersion: fairlead.dev/v1alpha1
kind: LoadBalancerBinding
metadata:
  name: back-door
  labels: {example: demo}
spec:
  provider: slb
  service: {name: admin}
  exposure: private
  backends: {mode: pods}
  listeners: [{port: 8443, servicePort: http}]
