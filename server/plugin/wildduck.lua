-- The main work of zonemta-wildduck, through WildDuck's HTTP API. This script is compiled in, and
-- runs for a plugin of that name unless pluginsPath has one.
--
-- On the plugin's interfaces, a client must log in as a WildDuck user. A sender or an author that
-- is not that user's is replaced, the daily limit on recipients holds, and Sent gets a copy.
-- An answer that is not understood raises an error, so the client is told to try again later.

local config = app.config

local COPY_MEMORY = 40 << 20 -- For all copies on their way, out of hooks.memoryLimit.
local COPY_LIFETIME_MS = 10 * 60 * 1000 -- From its last piece. Nothing tells of a client's leaving.
local UPLOAD_TIMEOUT_MS = 7000 -- Within hooks.timeout.
local MOST_AUTHORS = 10
local LONGEST_WILDCARD = 32 -- Of the name, besides the *.
local LONGEST_ADDRESS = 190 -- The API takes none much longer in a path.

-- Settings

local function is_enabled(part)
    return type(part) == "table" and part.enabled
end

local function check_settings()
    local steps = {}
    local function ask(needed, step)
        steps[#steps + 1] = needed and step or nil
    end
    ask(type(config.apiUrl) ~= "string" or not config.apiUrl:lower():find("^%s*https?://."),
        'add apiUrl = "http://127.0.0.1:8080" with the address of WildDuck\'s API, and ' ..
        'accessToken = "..." if that needs one (DKIM keys are not read from WildDuck: put them ' ..
        "in dkim.keyFolder)")
    ask(config.accessToken and type(config.accessToken) ~= "string", "put accessToken in quotes")
    ask(is_enabled(config.srs), "set srs.enabled = false, and use the plugin core/srs")
    ask(config.forwardedSRS, "set forwardedSRS = false, and use the plugin core/srs")
    ask(is_enabled(config.localDelivery) or config.localMx,
        "remove localDelivery and localMx, and give a zone those recipientDomains")
    ask(type(config.mxRoutes) == "table" and next(config.mxRoutes),
        "remove mxRoutes, and route by zones' recipientDomains")
    if #steps > 0 then
        error("in this plugin's table, " .. table.concat(steps, "; "), 0)
    end
end

check_settings()

local interfaces = {}
for _, name in ipairs(type(config.interfaces) == "table" and config.interfaces
                      or { config.interfaces or "*" }) do
    interfaces[name] = true
end

local function covers(session)
    return interfaces["*"] or interfaces[session.interface]
end

-- WildDuck's API

local base_url = config.apiUrl:match("^%s*(.-)/*%s*$")

-- Returns the answer, or nil and WildDuck's error code if that is in the set `refusals`.
local function call(path, refusals, request)
    request = request or {}
    request.url = base_url .. path
    request.headers = request.headers or {}
    request.headers["X-Access-Token"] = config.accessToken or nil
    local response = app.http(request)
    local readable, answer = pcall(app.json.decode, response.body)
    answer = readable and type(answer) == "table" and answer or {}
    if response.status == 200 and answer.success == true then
        return answer
    end
    if response.status >= 500 or not refusals[answer.code] then
        error(("WildDuck answered %d %s"):format(response.status, answer.code or "(no code)"), 0)
    end
    return nil, answer.code
end

local function user_path(id, rest)
    return "/users/" .. app.urlEncode(id) .. (rest or "")
end

-- Logins

local LOGIN_REFUSALS = {
    AuthFailed = true,
    InputValidationError = true,
    InvalidAuthScope = true,
    RateLimitedError = true,
    TempPasswordNotYetValid = true,
}

local function has_second_factor(login)
    local factors = login.require2fa
    return factors == true or (type(factors) == "table" and #factors > 0)
end

app.addHook("smtp:auth", function(auth, session)
    local vouched = auth.method == "XCLIENT"
    if not covers(session) then
        return vouched or auth.verified == true
    end
    local request = { username = auth.username, scope = "smtp", ip = session.remoteAddress }
    if not vouched then
        request.password, request.protocol = auth.password, "SMTP"
    end
    local path = vouched and "/preauth" or "/authenticate"
    local login, code = call(path, LOGIN_REFUSALS, { json = request })
    if code == "RateLimitedError" then
        return app.reject("454 4.7.0 Too many failed logins, try again later")
    elseif not login then
        return false
    end
    if not vouched and login.scope == "master" and has_second_factor(login) then
        return app.reject("535 5.7.8 This account needs an application password")
    end
    auth.username = login.username
    session.wildduck = { id = assert(login.id), username = assert(login.username) }
    return true
end)

-- The account is read for each message, as a connection may outlast a change to it.
app.addHook("smtp:mail_from", function(_, session)
    if not covers(session) then
        return
    end
    local account = session.wildduck
    if not account or account.username ~= session.user then
        return app.reject("530 5.7.0 Authentication required")
    end
    local user = call(user_path(account.id), { UserNotFound = true })
    local barred = not user or user.disabled or user.suspended
    for _, scope in ipairs(user and user.disabledScopes or {}) do
        barred = barred or scope == "smtp"
    end
    if barred or type(user.address) ~= "string" or user.address == "" then
        return app.reject("550 5.7.1 This account may not send mail")
    end
    local limit = user.limits.recipients
    account.address, account.whitelist = user.address, user.fromWhitelist
    account.recipientsLeft = limit.allowed > 0 and limit.allowed - limit.used or nil
    account.keepsCopy = user.uploadSentMessages ~= false and not config.disableUploads
end)

-- The daily limit. The API shows the count, but only Redis can raise it.

local COUNT_RECIPIENTS = [[
    redis.call("INCRBY", KEYS[1], ARGV[1])
    if redis.call("TTL", KEYS[1]) < 0 then redis.call("EXPIRE", KEYS[1], 86400) end
]]
local warned_of_redis = false

app.addHook("smtp:rcpt_to", function(_, session)
    local left = covers(session) and session.wildduck.recipientsLeft
    if left and #session.envelope.rcptTo >= left then
        return app.reject("550 5.7.1 This account has reached its daily limit of recipients")
    end
end)

local function count_recipients(account, count)
    local key = "wdr:" .. account.id
    local counted, cause = pcall(app.redis, "EVAL", COUNT_RECIPIENTS, 1, key, count)
    if not counted and not tostring(cause):find("is not set", 1, true) then
        error(cause, 0)
    elseif not counted and not warned_of_redis then
        warned_of_redis = true
        app.logger.warn("daily limits are not counted: set dbs.redis to WildDuck's Redis")
    end
end

-- The later hooks get no session. The key is removed again before the message is stored.
app.addHook("smtp:data", function(envelope, session)
    envelope.wildduck = covers(session) and session.wildduck or nil
end)

-- Senders and authors

-- As in WildDuck, case, dots and a +label make no other address.
local function plain_form(address)
    local name, domain = address:lower():match("^([^@]*)(.*)$")
    return (name:gsub("%+.*", ""):gsub("%.", "")) .. domain
end

local function matches(entry, address)
    local pattern, plain = plain_form(entry), plain_form(address)
    if pattern:sub(1, 1) == "*" then
        return #pattern > 1 and plain:sub(1 - #pattern) == pattern:sub(2)
    end
    if pattern:sub(-1) == "*" then
        return plain:sub(1, #pattern - 1) == pattern:sub(1, -2)
    end
    return plain == pattern
end

-- As a set of plain forms, wildcards included.
local function own_addresses(account)
    local own = {}
    for _, entry in ipairs(call(user_path(account.id, "/addresses"), {}).results) do
        own[plain_form(entry.address)] = true
    end
    return own
end

local function is_among(account, targets)
    local own = own_addresses(account)
    for _, target in ipairs(targets) do
        if type(target) == "string" and own[plain_form(target)] then
            return true
        end
    end
    return false
end

local function resolve(address)
    return call("/addresses/resolve/" .. app.urlEncode(address),
                { AddressNotFound = true, InputValidationError = true })
end

-- The API's allowWildcard fails with a 500, so its order is followed here: the longest wildcard
-- first, and "name@*" last. A closer wildcard of somebody else's goes before the user's own.
local function has_wildcard_for(account, address)
    local name, domain = plain_form(address):match("^(.*)(@.*)$")
    local wildcards = {}
    for length = math.min(#name, LONGEST_WILDCARD), 1, -1 do
        wildcards[#wildcards + 1] = name:sub(1, length) .. "*" .. domain
        wildcards[#wildcards + 1] = "*" .. name:sub(-length) .. domain
    end
    wildcards[#wildcards + 1] = "*" .. domain
    wildcards[#wildcards + 1] = name .. "@*"
    local own = own_addresses(account)
    for rank, wildcard in ipairs(wildcards) do
        if own[wildcard] then
            for closer = 1, rank - 1 do
                if utf8.len(wildcards[closer]) and resolve(wildcards[closer]) then
                    return false
                end
            end
            return true
        end
    end
    return false
end

local function may_use(account, address)
    if not utf8.len(address) or not address:find("^[^@]+@[^@]+$") or
        address:find('[][%s"\\()<>,;:]') then
        return false
    end
    if address:lower() == account.address:lower() then
        return true
    end
    for _, entry in ipairs(account.whitelist or {}) do
        if matches(entry, address) then
            return true
        end
    end
    if #app.urlEncode(address) > LONGEST_ADDRESS then
        return false
    end
    local found, code = resolve(address)
    if not found then
        return code == "AddressNotFound" and has_wildcard_for(account, address)
    end
    return found.user == account.id or (found.targets ~= nil and is_among(account, found.targets))
end

-- Returns the first display name, and the addresses. There are none unless each author has one of
-- the usual forms, as mail readers disagree about the others.
local function read_authors(value)
    local masked = value:gsub("\\.", "\\\\"):gsub('"[^"]*"', function(quoted)
        return ("_"):rep(#quoted)
    end)
    local name = value:sub(1, (masked:find("<", 1, true) or 1) - 1)
    name = name:gsub("\\(.)", "%1"):gsub('["\\]', ""):match("^%s*(.*%S)")
    if masked:find('["\\]') or (masked:find("(", 1, true) and value:find('"', 1, true)) then
        return name, {}
    end
    local addresses = {}
    for start, author in masked:gmatch("()([^,]+)") do
        author = author:gsub("%([^()@]*%)%s*$", "")
        local from, to = author:match("^[^<>@]*<()[^<>]+()>%s*$")
        if not from then
            from, to = author:match("^%s*()%S+()%s*$")
        end
        addresses[#addresses + 1] = from and value:sub(start + from - 1, start + to - 2) or ""
    end
    return name, addresses
end

local function may_use_all(account, addresses, sender)
    if #addresses == 0 or #addresses > MOST_AUTHORS then
        return false
    end
    for _, address in ipairs(addresses) do
        if address ~= sender and not may_use(account, address) then
            return false
        end
    end
    return true
end

-- An encoded word must not be quoted.
local function mailbox(name, address)
    if name and name:find("[][()<>:;@,]") then
        name = '"' .. name .. '"'
    end
    return name and ("%s <%s>"):format(name, address) or address
end

app.addHook("message:headers", function(envelope)
    local account, headers = envelope.wildduck, envelope.headers
    if not account then
        return
    end
    if not may_use(account, envelope.from or "") then
        app.logger.info(envelope.id, "replaced the sender", envelope.from, "with", account.address)
        envelope.from = account.address
    end
    local fields, written = #headers:get("From"), headers:getFirst("From")
    local name, addresses = read_authors(#written <= 2000 and written or "")
    if fields > 1 or (fields == 1 and not may_use_all(account, addresses, envelope.from)) then
        app.logger.info(envelope.id, "replaced the author", written, "with", envelope.from)
        headers:update("From", mailbox(name, envelope.from))
        headers:update("X-WildDuck-Original-From", written)
    end
end)

-- The copy in Sent

local copies, copied_bytes = {}, 0 -- By queue id: {pieces, size, touched}.

local function take_copy(id)
    local copy = copies[id]
    if copy then
        copies[id], copied_bytes = nil, copied_bytes - copy.size
    end
    return copy
end

local function drop_stalest_copy()
    local stalest
    for id, copy in pairs(copies) do
        stalest = stalest and copies[stalest].touched <= copy.touched and stalest or id
    end
    take_copy(stalest).pieces = nil
end

local function drop_old_copies()
    local too_old = app.now() - COPY_LIFETIME_MS
    for id, copy in pairs(copies) do
        if copy.touched < too_old then
            take_copy(id).pieces = nil
        end
    end
end

-- Makes a function that passes on only what follows the header, which the hooks may still change.
-- As at intake, that ends at an empty line, or at one that is no field.
local function body_filter()
    local line_start, in_field, in_body, is_first = "", false, false, true
    return function(piece)
        if in_body then
            return piece
        end
        piece, line_start = line_start .. piece, ""
        if is_first then -- Intake drops a byte order mark, and an mbox's "From " line.
            piece, is_first = piece:gsub("^\xEF\xBB\xBF", ""), false
            in_field = piece:find("^From ")
        end
        local at = 1
        while true do
            local line_end = piece:find("\n", at, true)
            in_field = in_field or piece:find("^[ \t]", at) or piece:find("^[!-9;-~]+[ \t]*:", at)
            if not line_end and (in_field or #piece - at < 1000) then
                line_start = in_field and "" or piece:sub(at)
                return ""
            end
            if not in_field then
                in_body = true
                return piece:sub(piece:match("^\r?\n()", at) or at)
            end
            at, in_field = line_end + 1, false
        end
    end
end

app.addAnalyzerHook(function(envelope, source)
    if not (envelope.wildduck and envelope.wildduck.keepsCopy) then
        return
    end
    drop_old_copies()
    local copy, body_of = { pieces = {}, size = 0, touched = app.now() }, body_filter()
    copies[envelope.id] = copy
    for piece in source do
        if not copy.pieces then
            return
        end
        local body = body_of(piece)
        copy.pieces[#copy.pieces + 1] = body
        copy.size, copied_bytes, copy.touched = copy.size + #body, copied_bytes + #body, app.now()
        while copied_bytes > COPY_MEMORY do
            drop_stalest_copy()
        end
    end
end)

local function upload(account, envelope)
    local folder
    for _, each in ipairs(call(user_path(account.id, "/mailboxes?specialUse=true"), {}).results) do
        folder = each.specialUse == "\\Sent" and each.id or folder
    end
    assert(folder, "the account has no Sent folder")
    local pieces = assert(take_copy(envelope.id), "there was no memory for it").pieces
    table.insert(pieces, 1, envelope.headers:build())
    call(user_path(account.id, "/mailboxes/" .. app.urlEncode(folder) .. "/messages"), {}, {
        headers = { ["Content-Type"] = "message/rfc822" },
        body = pieces,
        timeout = UPLOAD_TIMEOUT_MS,
    })
end

-- The mail has been checked by now, so a full mailbox or a failed upload does not hold it up.
app.addHook("message:queue", function(envelope)
    local account = envelope.wildduck
    envelope.wildduck = nil
    if account and account.recipientsLeft then
        count_recipients(account, #envelope.to)
    end
    if account and account.keepsCopy then
        local stored, cause = pcall(upload, account, envelope)
        take_copy(envelope.id)
        if not stored then
            app.logger.warn(envelope.id, "has no copy in Sent:", cause)
        end
    end
end)
