-- Routes each tenant's mail by a Redis hash named tenant:DOMAIN, for the sender's domain.
--
--   [plugins.tenant-routing]
--   enabled = true
--
--   HSET tenant:example.com zone bulk
--   HSET tenant:example.net host relay.example.net port 587 user tenant pass secret
--
-- The zone is chosen when a message is queued. The relay is looked up at each attempt, so a
-- changed password reaches mail that is waiting, and none is stored in the queue.

local function tenant_field(sender, ...)
    local domain = sender:match("^.*@(.*)$") or ""
    return table.unpack(app.redis("HMGET", "tenant:" .. domain:lower(), ...))
end

app.addHook("queue:route", function(envelope, routing)
    routing.deliveryZone = tenant_field(envelope.from, "zone") or routing.deliveryZone
end)

app.addHook("sender:fetch", function(delivery)
    local host, port, user, pass = tenant_field(delivery.from, "host", "port", "user", "pass")
    if host then
        delivery.mx = { { exchange = host } }
        delivery.mxPort = port or 25
        delivery.mxAuth = user and { user = user, pass = pass }
    end
end)
