apiVersion: v2
name: fairlead
description: Load balancers for Services on Alibaba SLB, NLB and edge ELB, Volcengine CLB and Baidu BLB
type: application
version: 0.3.0
appVersion: 0.3.0
# The -0 admits the vendors' versions, such as 1.30.1-aliyun.1.
kubeVersion: ">=1.30.0-0"
