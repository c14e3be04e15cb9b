-- Argo CD's health of a Service, a LoadBalancerProvider or a LoadBalancerBinding, from Fairlead's conditions.
-- It needs none of the standard libraries that Argo CD turns off.

local status = obj.status or {}
local isService = obj.kind == "Service"

local ready, serving
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == (isService and "fairlead.dev/Ready" or "Ready") then
    ready = condition
  elseif condition.type == (isService and "fairlead.dev/Serving" or "Serving") then
    serving = condition
  end
end

-- This script replaces the built-in check for every Service, so those of other controllers get that check's answer.
if isService and (ready == nil or ready.reason == "VendorControlled") then
  local ingress = (status.loadBalancer or {}).ingress or {}
  if obj.spec.type == "LoadBalancer" and #ingress == 0 then
    return { status = "Progressing", message = "Waiting for an address" }
  end
  return { status = "Healthy" }
end

if ready == nil or ready.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for Fairlead" }
end

-- A Service with no pod is healthy: it may be scaled to zero, or its Deployment may be in a later sync wave.
if ready.status == "True" and serving ~= nil and serving.status ~= "True" then
  local isIdle = serving.reason == "NoEndpoints" or serving.reason == "ZeroWeight"
  return { status = isIdle and "Healthy" or "Degraded", message = serving.reason .. ": " .. serving.message }
end

local unready = {
  Provisioning = "Progressing",
  Deleting = "Progressing",
  Moving = "Progressing",
  CloudUnavailable = "Progressing",
  Paused = "Suspended",
}
return {
  status = ready.status == "True" and "Healthy" or unready[ready.reason] or "Degraded",
  message = ready.reason .. ": " .. ready.message,
}
