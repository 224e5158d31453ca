# Needs a Secret named manyarms, and your build of the image: see docs/operations/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
labels:
  - pairs:
      app.kubernetes.io/name: manyarms
    includeSelectors: true
images:
  # A name that cannot resolve, so that nobody else's image is pulled by mistake.
  - name: manyarms
    newName: registry.invalid/manyarms
    newTag: 0.1.0
