# Teaches Argo CD the health of Ottla's resources:
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd-health.yaml
data:
  resource.customizations: |
    "ottla.dev/*":
      health.lua: |
        local health = {status = "Progressing", message = "the operator has not seen this generation"}
        if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
          return health
        end
        for _, condition in ipairs(obj.status.conditions or {}) do
          if condition.type == "Stalled" and condition.status == "True" then
            return {status = "Degraded", message = condition.message}
          elseif condition.type == "Ready" then
            health.message = condition.message
            if condition.status == "True" then
              health.status = "Healthy"
            elseif condition.reason == "Paused" then
              health.status = "Suspended"
            end
          end
        end
        return health
