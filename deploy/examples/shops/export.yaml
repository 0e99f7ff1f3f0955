# In the cloud: offers the Service orders to every cluster of its namespace's slice.
apiVersion: multicluster.x-k8s.io/v1beta1
kind: ServiceExport
metadata: { name: orders, namespace: retail }
