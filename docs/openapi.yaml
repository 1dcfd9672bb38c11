openapi: 3.1.0
info:
  title: godwit
  version: "1"
  description: >-
    reference/api.md and the pages that it links to explain these routes.
    An object in a reply has all of its
    properties, unless its schema lists the required ones. A path's last parameter may be empty.
    `x-scope` is what a token needs, once any token is configured. With none, all but sending and
    the metrics is for root, the relay's account and its group. A tenant may use only the routes
    with `x-tenants`, and sees only what is its own. Wherever a body is JSON, a
    URL-encoded or multipart form will do too. While the store is away, a change gets 503 and
    never takes effect. If the store took it and is slow to confirm it, it gets 202 with
    `{"pending": true, "message": TEXT}`, and takes effect when the store answers.
servers:
  - url: http://127.0.0.1:12080
security: [{}, {bearer: []}]

paths:
  /send:
    post:
      summary: Compose a message and queue it
      x-scope: send
      x-tenants: true
      parameters: &sending
        - {in: header, name: Idempotency-Key, schema: {type: string, minLength: 1, maxLength: 255}}
        - {in: header, name: X-Authenticated-User, schema: {type: string, maxLength: 255}}
        - {in: header, name: X-Originating-IP, schema: {type: string, maxLength: 255}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Message"}}}
      responses:
        "200": {$ref: "#/components/responses/Sent"}
        default: &error {$ref: "#/components/responses/Error"}
  /send-raw:
    post:
      summary: Queue a finished message, for the addresses in its header
      x-scope: send
      x-tenants: true
      parameters: *sending
      requestBody: {required: true, content: {message/rfc822: {}, "*/*": {}}}
      responses:
        "200": {$ref: "#/components/responses/Sent"}
        default: *error
  /send-batch:
    post:
      summary: Queue a personal message for each recipient, from one template; see guides/campaign.md
      x-scope: send
      x-tenants: true
      parameters: *sending
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [template, recipients]
              properties:
                template: {$ref: "#/components/schemas/Message"}
                values: {type: object, description: For a recipient that lacks one}
                recipients:
                  type: array
                  minItems: 1
                  maxItems: 10000
                  items:
                    type: [object, string]
                    required: [to]
                    properties:
                      to: {type: [string, object], description: "One address, or {name, address}"}
                      values: {type: object}
                      tags: {type: [array, string], description: Added to the template's}
      responses:
        "200":
          description: An answer for each recipient, in order. Those that are queued are on disk
          content:
            application/json:
              schema:
                type: object
                properties:
                  queued: {type: integer}
                  failed: {type: integer}
                  deferred: {type: integer}
                  recipients:
                    type: array
                    items:
                      type: object
                      required: [to, status]
                      properties:
                        to: {type: string}
                        status: {enum: [queued, failed, deferred]}
                        id: {type: string}
                        error: {type: string}
                        retryAfter: {type: integer, description: Seconds}
        default: *error
  /store/{id}:
    put:
      summary: Store a body under a new id, and queue nothing
      x-scope: all
      parameters:
        - {in: path, name: id, required: true, schema: {type: string, pattern: "^[!->@-~]{1,64}$"}}
      requestBody: {content: {"*/*": {}}}
      responses: &success
        "200":
          description: Done
          content:
            application/json:
              schema: {type: object, properties: {success: {const: true}}}
        default: *error

  /health:
    get:
      summary: Whether the API process answers
      x-scope: none
      security: []
      responses:
        "200":
          description: It does
          content: {application/json: {schema: {type: object, properties: {status: {const: ok}}}}}
        default: *error
  /ready:
    get:
      summary: Whether mail can be stored and sent; 503 if not
      x-scope: none
      security: []
      responses:
        "200":
          description: It can
          content:
            application/json: {schema: {type: object, properties: {status: {const: ready}}}}
        default: *error
  /metrics:
    get:
      summary: Metrics for Prometheus
      x-scope: read
      responses: &text
        "200": {description: Text, content: {text/plain: {}}}
        default: *error
  /status:
    get:
      summary: The state of each zone and provider
      x-scope: read
      responses:
        "200":
          description: As this node sees it
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: *error
  /status/series:
    get:
      summary: Counts and backlog over the last hour or day
      x-scope: read
      parameters:
        - {in: query, name: zone, schema: &string {type: string}}
        - {in: query, name: span, schema: {enum: [hour, day], default: hour}}
      responses:
        "200":
          description: Oldest first; the last step is under way
          content:
            application/json:
              schema:
                type: object
                properties:
                  zone: &stringOrNull {type: [string, "null"]}
                  stepSeconds: &integer {type: integer}
                  points:
                    type: array
                    items:
                      type: object
                      properties:
                        time: &time {type: string, format: date-time}
                        seconds: {type: number}
                        counts: {$ref: "#/components/schemas/Counters"}
                        backlog: {$ref: "#/components/schemas/Backlog"}
        default: *error
  /zones:
    get:
      summary: The sending zones
      x-scope: read
      parameters: [{in: query, name: includeDisabled, schema: &boolean {type: boolean}}]
      responses:
        "200":
          description: Sorted by name
          content:
            application/json:
              schema: {type: array, items: {type: object, properties: {name: *string}}}
        default: *error
  /access:
    get:
      summary: Whether the caller may change things, may only read, or is a tenant
      x-scope: read
      x-tenants: true
      responses:
        "200":
          description: The scope; `all` where there are no tokens
          content:
            application/json:
              schema:
                type: object
                required: [scope]
                properties:
                  scope: {enum: [all, read, tenant]}
                  tenant: {type: string}
                  routes: {type: array, items: {type: string}, description: Those open to a tenant}
        default: *error
  /console:
    get:
      summary: Leads to the web console
      x-scope: none
      responses:
        "302": {description: To `/console/`, content: {text/plain: {}}}
        default: *error
  /console/{file}:
    get:
      summary: A file of the web console; its page if the name is empty
      x-scope: none
      parameters: [{in: path, name: file, required: true, schema: *string}]
      responses:
        "200":
          description: The file
          content: {text/html: {}, text/css: {}, text/javascript: {}, image/svg+xml: {}}
        default: *error

  /queue/messages:
    get:
      summary: Search the deliveries
      x-scope: read
      x-tenants: true
      parameters:
        - &filter {in: query, name: filter, explode: true, schema: {$ref: "#/components/schemas/RowFilter"}}
        - {in: query, name: order, schema: {enum: [oldest, newest], default: oldest}}
        - &limit {in: query, name: limit, schema: {type: integer, minimum: 1, maximum: 1000}}
        - &cursor {in: query, name: cursor, description: From the last page, schema: *string}
      responses:
        "200":
          description: A page, which may be short. There is more until the cursor is null
          content:
            application/json:
              schema:
                type: object
                properties:
                  rows: &rows {type: array, items: {$ref: "#/components/schemas/Row"}}
                  cursor: *stringOrNull
                  examined: *integer
        default: *error
  /queue/messages/{id}:
    get:
      summary: One message, with its envelope and deliveries
      x-scope: read
      x-tenants: true
      parameters: [&id {in: path, name: id, required: true, schema: *string}, *filter, *cursor]
      responses:
        "200":
          description: A page of its deliveries
          content:
            application/json:
              schema:
                type: object
                required: [id, meta, rows, cursor]
                properties:
                  id: *string
                  sender: *string
                  user: *stringOrNull
                  tenant: *string
                  tags: &tags {type: array, items: *string}
                  subject: *string
                  meta: &meta {type: object, description: The stored envelope without secrets}
                  rows: *rows
                  cursor: *stringOrNull
        default: *error
  /queue/why/{id}:
    get:
      summary: Why each delivery of a message waits
      x-scope: read
      x-tenants: true
      parameters: [*id, *filter, *cursor]
      responses:
        "200":
          description: A page of its deliveries
          content:
            application/json:
              schema: {type: object, properties: {id: *string, rows: *rows, cursor: *stringOrNull}}
        default: *error
  /queue/actions/{action}:
    post:
      summary: Act on the deliveries that match a filter
      x-scope: all
      x-tenants: true
      parameters:
        - in: path
          name: action
          required: true
          schema: {enum: [hold, release, retry, reroute, bounce, delete]}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/RowFilter"
              properties:
                all: {type: boolean, description: Needed where there is no filter}
                dryRun: *boolean
                reason: &reason {type: string, maxLength: 400}
                toZone: {type: string, maxLength: 1000, description: For reroute}
                cursor: *stringOrNull
      responses:
        "200":
          description: What was done. Repeat the request with the cursor until that is null
          content:
            application/json:
              schema:
                type: object
                properties:
                  examined: *integer
                  matched: *integer
                  changed: *integer
                  unchanged: *integer
                  busy: *integer
                  dryRun: *boolean
                  cursor: *stringOrNull
        default: *error
  /pauses:
    get:
      summary: The pauses in force
      x-scope: read
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema:
                type: object
                properties:
                  pauses: &pauses {type: array, items: {$ref: "#/components/schemas/Pause"}}
        default: *error
  /pauses/{kind}/{name}:
    put:
      summary: Pause a zone, provider, domain, user, sender or tenant
      x-scope: all
      parameters: &paused
        - in: path
          name: kind
          required: true
          schema: &kind {enum: [zone, provider, domain, user, sender, tenant]}
        - {in: path, name: name, required: true, schema: *string}
      requestBody:
        content: {application/json: {schema: {type: object, properties: {reason: *reason}}}}
      responses: &pausesChanged
        "200":
          description: The pauses now in force
          content:
            application/json:
              schema: {type: object, properties: {changed: *boolean, pauses: *pauses}}
        default: *error
    delete:
      summary: End a pause
      x-scope: all
      parameters: *paused
      responses: *pausesChanged
  /history:
    get:
      summary: Search the recent events
      x-scope: read
      x-tenants: true
      parameters:
        - &eventFilter {in: query, name: filter, explode: true, schema: {$ref: "#/components/schemas/Filter"}}
        - &event {in: query, name: event, description: "A name, or several with commas", schema: *string}
        - &headerFrom {in: query, name: headerFrom, description: "An address of the From field, in which * is any text, or a part of its name. Only events of intake have one", schema: {type: string, maxLength: 1000}}
        - &since {in: query, name: since, description: "A day or a time in ISO 8601. UTC if it has no zone", schema: *string}
        - &until {in: query, name: until, description: "The same. That day, minute or second counts whole", schema: *string}
        - *limit
        - *cursor
      responses:
        "200":
          description: A page, newest first. There is more until the cursor is null
          content:
            application/json:
              schema:
                type: object
                properties:
                  events: &events
                    type: array
                    items:
                      type: object
                      properties: {event: *string, time: *time}
                      additionalProperties: true
                  cursor: *stringOrNull
                  examined: *integer
        default: *error
  /history/{id}:
    get:
      summary: What became of one message
      x-scope: read
      x-tenants: true
      parameters: [*id, *eventFilter, *event, *headerFrom, *since, *until, *limit, *cursor]
      responses:
        "200":
          description: Its events, oldest first, and the last outcome for each `seq`
          content:
            application/json:
              schema:
                type: object
                properties:
                  events: *events
                  recipients:
                    type: object
                    additionalProperties:
                      type: object
                      properties:
                        to: *stringOrNull
                        fate: {enum: [delivered, deferred, rejected, bounced, dropped, deleted]}
                        time: *time
                  cursor: *stringOrNull
                  examined: *integer
        default: *error
  /tenants:
    get:
      summary: The tenants, by name
      x-scope: read
      parameters:
        - *limit
        - *cursor
        - &containing {in: query, name: containing, description: A part of the name, schema: *string}
        - {in: query, name: domain, description: Only the tenant that may send as this domain, schema: *string}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  tenants: {type: array, items: {$ref: "#/components/schemas/Tenant"}}
                  cursor: *stringOrNull
        default: *error
  /tenants/{tenant}:
    get:
      summary: One tenant
      x-scope: read
      x-tenants: true
      parameters: [&tenantName {in: path, name: tenant, required: true, schema: *string}]
      responses: &tenantNow
        "200":
          description: The tenant
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Tenant"}
        default: *error
    put:
      summary: Make a tenant, or change the fields that are given. Null removes a limit
      x-scope: all
      parameters: [*tenantName]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                quota:
                  type: [object, "null"]
                  properties: {hour: &integerOrNull {type: [integer, "null"]}, day: *integerOrNull}
                zone: *stringOrNull
                maxSize: {type: [integer, string, "null"], examples: [10MB]}
                returnDomain: *stringOrNull
                forward: *boolean
      responses: *tenantNow
    delete:
      summary: Delete a tenant with all that it has, and end its queued mail
      x-scope: all
      parameters: [*tenantName]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {mail: {enum: [bounce, delete]}}}}}
      responses: &deleted
        "200":
          description: It is gone
          content:
            application/json:
              schema: {type: object, properties: {deleted: *string}}
        default: *error
  /tenants/{tenant}/figures:
    get:
      summary: A tenant's pause, use of its quotas and daily figures, on all nodes
      x-scope: read
      x-tenants: true
      parameters:
        - *tenantName
        - {in: query, name: days, schema: {type: integer, minimum: 1, maximum: 90, default: 90}}
      responses:
        "200":
          description: Each figure counts recipients. The newest day comes first
          content:
            application/json:
              schema:
                type: object
                properties:
                  pause: &pauseOrNull {oneOf: [{$ref: "#/components/schemas/Pause"}, {type: "null"}]}
                  quotaUsed: {type: object, properties: {hour: *integer, day: *integer}}
                  recent:
                    type: object
                    description: What the tenant is judged by
                    properties: {outcomes: *integer, bounces: *integer, complaints: *integer}
                  allowance: {type: integer, description: Recipients that may await an outcome}
                  days:
                    type: array
                    items:
                      type: object
                      properties:
                        date: {type: string, format: date}
                        <<: &figures
                          received: *integer
                          refused: {type: integer, description: By a quota or a pause}
                          delivered: *integer
                          deferred: {type: integer, description: Attempts}
                          bounced: {type: integer, description: Hard bounces}
                          failed: {type: integer, description: Other bounces}
                          dropped: {type: integer, description: Deleted or suppressed}
                          complaints: *integer
        default: *error
  /top:
    get:
      summary: Rank tenants, and the logins that are no tenant's
      x-scope: read
      parameters:
        - {in: query, name: by, schema: {enum: [volume, bounces, backlog], default: volume}}
        - {in: query, name: days, schema: {type: integer, minimum: 1, maximum: 7, default: 2}}
        - {in: query, name: limit, schema: {type: integer, minimum: 1, maximum: 1000, default: 20}}
      responses:
        "200":
          description: The first of them
          content:
            application/json:
              schema:
                type: object
                properties:
                  since: *time
                  counted: {type: [string, "null"], description: When the backlogs were counted}
                  total: *integer
                  senders:
                    type: array
                    items:
                      type: object
                      properties:
                        kind: {enum: [tenant, user]}
                        name: *string
                        backlog: *integer
                        pause: *pauseOrNull
                        <<: *figures
        default: *error
  /tenants/{tenant}/logins:
    get:
      summary: A tenant's SMTP logins
      x-scope: read
      parameters: [*tenantName, *limit, *cursor, *containing]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  logins: {type: array, items: {$ref: "#/components/schemas/Login"}}
                  cursor: *stringOrNull
        default: *error
  /tenants/{tenant}/logins/{login}:
    put:
      summary: Add a login or change its password. Give a password or a crypt hash
      x-scope: all
      parameters: [*tenantName, &loginName {in: path, name: login, required: true, schema: *string}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                password: *string
                hash: {type: string, maxLength: 400}
      responses:
        "200":
          description: The login
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Login"}
        default: *error
    delete:
      summary: Delete a login
      x-scope: all
      parameters: [*tenantName, *loginName]
      responses: *deleted
  /tenants/{tenant}/tokens:
    get:
      summary: A tenant's API tokens, without their secrets
      x-scope: read
      parameters: [*tenantName]
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema:
                type: object
                properties:
                  tokens: {type: array, items: {$ref: "#/components/schemas/Token"}}
        default: *error
    post:
      summary: Make a token
      x-scope: all
      parameters: [*tenantName]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string, maxLength: 100}
      responses:
        "200":
          description: The token, which is shown only this once
          content:
            application/json:
              schema:
                type: object
                properties: {id: *string, name: *stringOrNull, created: *time, token: *string}
        default: *error
  /tenants/{tenant}/tokens/{id}:
    delete:
      summary: Revoke a token
      x-scope: all
      parameters: [*tenantName, *id]
      responses: *deleted
  /tenants/{tenant}/accounts:
    get:
      summary: The local accounts whose mail is a tenant's
      x-scope: read
      parameters: [*tenantName]
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema:
                type: object
                properties:
                  accounts: {type: array, items: {$ref: "#/components/schemas/Account"}}
        default: *error
  /tenants/{tenant}/accounts/{account}:
    put:
      summary: Add a local account, by its name or uid
      x-scope: all
      parameters: [*tenantName, &accountName {in: path, name: account, required: true, schema: *string}]
      responses:
        "200":
          description: The account
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Account"}
        default: *error
    delete:
      summary: Take a local account from a tenant
      x-scope: all
      parameters: [*tenantName, *accountName]
      responses: *deleted
  /tenants/{tenant}/webhooks:
    get:
      summary: A tenant's webhooks
      x-scope: read
      x-tenants: true
      parameters: [*tenantName]
      responses:
        "200":
          description: All of them, without their secrets
          content:
            application/json:
              schema:
                type: object
                properties: {webhooks: {type: array, items: {$ref: "#/components/schemas/Webhook"}}}
        default: *error
  /tenants/{tenant}/webhooks/{name}:
    put:
      summary: Add or replace a webhook, which gets only this tenant's events
      x-scope: all
      x-tenants: true
      parameters: &webhook [*tenantName, {in: path, name: name, required: true, schema: *string}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [url]
              properties:
                url: {type: string, maxLength: 1000}
                secret: {type: string, minLength: 16, maxLength: 200, description: Else kept or made}
                events: {type: array, items: *string, default: ["*"]}
                allowPrivate: {type: boolean, description: Only the operator may set it}
      responses:
        "200":
          description: The webhook, with its secret if that has just been made
          content: {application/json: {schema: {$ref: "#/components/schemas/Webhook"}}}
        default: *error
    delete:
      summary: Delete a webhook
      x-scope: all
      x-tenants: true
      parameters: *webhook
      responses: *deleted
  /tenants/{tenant}/domains:
    get:
      summary: A tenant's domains
      x-scope: read
      x-tenants: true
      parameters: [*tenantName, *limit, *cursor, *containing]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  domains: {type: array, items: {$ref: "#/components/schemas/Domain"}}
                  cursor: *stringOrNull
        default: *error
  /tenants/{tenant}/domains/{domain}:
    get:
      summary: One domain
      x-scope: read
      x-tenants: true
      parameters: [*tenantName, &domainName {in: path, name: domain, required: true, schema: *string}]
      responses: &domainNow
        "200":
          description: The domain, with the DNS records to publish
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Domain"}
        default: *error
    put:
      summary: Add a domain with a new or imported DKIM key, or say whether it is verified
      x-scope: all
      parameters: [*tenantName, *domainName]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                verified: *boolean
                selector: &selector {type: string, maxLength: 200}
                type: &keyType {enum: [rsa, ed25519]}
                privateKey: &privateKey {type: string, description: A key to import in PEM form}
      responses: *domainNow
    delete:
      summary: Delete a domain and its keys
      x-scope: all
      parameters: [*tenantName, *domainName]
      responses: *deleted
  /tenants/{tenant}/domains/{domain}/verify:
    post:
      summary: Look for a domain's records in DNS now
      x-scope: all
      parameters: [*tenantName, *domainName]
      responses:
        "200":
          description: The domain, with `problems`
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Domain"}
        default: *error
  /tenants/{tenant}/domains/{domain}/keys:
    post:
      summary: Add the key that signs once its record is published, or at once if `active`
      x-scope: all
      parameters: [*tenantName, *domainName]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                active: *boolean
                selector: *selector
                type: *keyType
                privateKey: *privateKey
      responses: *domainNow
  /tenants/{tenant}/domains/{domain}/keys/{selector}:
    delete:
      summary: Delete a key that is pending or retired
      x-scope: all
      parameters: [*tenantName, *domainName, {in: path, name: selector, required: true, schema: *string}]
      responses: *domainNow
  /tags/{tag}:
    get:
      summary: What became of the mail with a tag, on all nodes
      x-scope: read
      x-tenants: true
      parameters:
        - {in: path, name: tag, required: true, schema: *string}
        - {in: query, name: tenant, schema: *string}
      responses:
        "200":
          description: Each figure counts recipients, and is 0 for an unknown tag
          content:
            application/json:
              schema:
                type: object
                properties:
                  tag: *string
                  queued: *integer
                  delivered: *integer
                  deferred: {type: integer, description: Attempts}
                  bounced: {type: integer, description: At once or later}
                  dropped: {type: integer, description: Suppressed or deleted}
                  complained: *integer
                  unsubscribed: *integer
        default: *error
  /return-paths/{path}:
    get:
      summary: The delivery that a signed return path or its token names; 404 if forged or expired
      x-scope: read
      parameters:
        - {name: path, in: path, required: true, schema: *string}
      responses:
        "200":
          description: What is kept of the delivery
          content:
            application/json:
              schema:
                type: object
                required: [id, seq, recipient, sender, arrived, sent]
                properties:
                  id: *string
                  seq: *string
                  recipient: *string
                  sender: *string
                  arrived: *time
                  sent: *time
                  tenant: *string
                  zone: *string
                  messageId: *string
                  subject: *string
                  list: *string
                  tags: *tags
                  notify: *string
                  envid: *string
        default: *error
  /nodes:
    get:
      summary: The instances that share the queue; 409 on the embedded store
      x-scope: read
      responses:
        "200":
          description: Each with its deliveries, and how many have no instance
          content:
            application/json:
              schema:
                type: object
                properties:
                  nodes:
                    type: array
                    items:
                      type: object
                      required: [id, state, self, zones, waiting, claimed]
                      properties:
                        id: *string
                        state: {enum: [live, adopting, stopped, lapsed, dead, foreign]}
                        self: *boolean
                        host: *string
                        renewed: *time
                        zones: {type: array, items: *string}
                        waiting: *integer
                        claimed: *integer
                        adoptedBy: *string
                        adoptedAt: *time
                        adopted: *integer
                  unassigned: *integer
        default: *error
  /nodes/{id}:
    delete:
      summary: Take a dead node off the list; 409 on the embedded store
      x-scope: all
      parameters: [*id]
      responses:
        "200":
          description: Done
          content: {application/json: {schema: {type: object, properties: {dismissed: *string}}}}
        default: *error
  /nodes/{id}/adopt:
    post:
      summary: Take over the deliveries of an instance that is gone; 409 on the embedded store
      x-scope: all
      parameters: [*id]
      responses:
        "200":
          description: Done
          content: &adoption
            application/json:
              schema:
                type: object
                properties: {instance: *string, adopted: *integer, done: *boolean}
        "202": {description: Under way, content: *adoption}
        default: *error

  /counter/{type}/{zone}:
    get:
      summary: Count the deliveries of a zone, or of each
      x-scope: read
      parameters:
        - {in: path, name: type, required: true, description: Any word, schema: *string}
        - &zone {in: path, name: zone, required: true, schema: *string}
      responses:
        "200":
          description: The counts, and a property named as `type`
          content:
            application/json:
              schema:
                type: object
                properties:
                  active: {$ref: "#/components/schemas/Count"}
                  deferred: {$ref: "#/components/schemas/Count"}
                additionalProperties: {const: all}
        default: *error
  /queued/{type}/{zone}:
    get:
      summary: List a zone's due or deferred deliveries
      x-scope: read
      parameters:
        - {in: path, name: type, required: true, schema: &queuedType {enum: [queued, deferred]}}
        - *zone
        - {in: query, name: sort, schema: {enum: [id, created, queued], default: id}}
        - {in: query, name: order, schema: {enum: [asc, desc], default: desc}}
        - {in: query, name: start, schema: {type: integer, minimum: 0}}
        - {in: query, name: pageSize, schema: {type: integer, minimum: 1, maximum: 1000}}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  zone: *string
                  type: *queuedType
                  list:
                    type: array
                    items:
                      type: object
                      properties:
                        id: *string
                        zone: *string
                        recipient: *string
                        created: *time
                        queued: *time
                        deferred: *integer
        default: *error
  /message/{id}:
    get:
      summary: One message, in ZoneMTA's shape
      x-scope: read
      x-tenants: true
      parameters: [*id]
      responses:
        "200":
          description: Its envelope and deliveries
          content:
            application/json:
              schema:
                type: object
                properties:
                  meta: *meta
                  messages:
                    type: array
                    items:
                      type: object
                      required: [id, seq, zone, recipient, status]
                      properties:
                        id: *string
                        seq: *string
                        zone: *string
                        recipient: *string
                        status: {enum: [QUEUED, DEFERRED]}
                        lock: {type: object, description: While this node sends it}
                        deferred:
                          type: object
                          required: [count, first, last, next, response]
                          properties:
                            count: *integer
                            first: &milliseconds {type: integer, description: Since 1970 in ms}
                            last: *milliseconds
                            next: *milliseconds
                            response: *string
                            log: &trace {type: array, items: {type: object}}
        default: *error
  /message/{id}/{seq}:
    put:
      summary: Retry one delivery now, or all of the message's
      x-scope: all
      x-tenants: true
      parameters: &delivery [*id, {in: path, name: seq, required: true, schema: *string}]
      responses: *success
    delete:
      summary: Delete one delivery without a bounce, or all of the message's
      x-scope: all
      x-tenants: true
      parameters: *delivery
      responses: *success
  /fetch/{id}:
    get:
      summary: The text of a stored message
      x-scope: read
      x-tenants: true
      parameters:
        - *id
        - {in: query, name: body, description: Without the header, schema: {const: "yes"}}
      responses:
        "200": {description: Cut off if the store fails meanwhile, content: {message/rfc822: {}}}
        default: *error

  /suppressions:
    get:
      summary: The scoped suppressions of a tenant, or else of the operator's own mail
      x-scope: read
      x-tenants: true
      parameters:
        - &entryOwner {in: query, name: tenant, schema: *string}
        - &entryAddress {in: query, name: address, schema: *string}
        - &entryList {in: query, name: list, schema: *string}
        - &entryReason {in: query, name: reason, schema: &suppressedFor {enum: [dead, complaint, unsubscribe, manual]}}
        - *limit
        - *cursor
      responses:
        "200":
          description: A page, by address. There is more until the cursor is null
          content:
            application/json:
              schema:
                type: object
                properties:
                  suppressions: &scopedEntries
                    type: array
                    items:
                      type: object
                      properties: {address: *string, list: *stringOrNull, reason: *suppressedFor, created: *time, expires: *stringOrNull}
                  cursor: *stringOrNull
        default: *error
    post:
      summary: Add one scoped suppression, or up to 500 as `entries`
      x-scope: all
      x-tenants: true
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                tenant: *string
                address: *string
                list: *string
                reason: *suppressedFor
                created: *time
                expires: *time
                entries: {type: array, maxItems: 500, items: {type: object, required: [address]}}
      responses:
        "200": &entriesAdded
          description: They are stored
          content: {application/json: {schema: {type: object, properties: {added: *integer}}}}
        default: *error
    delete:
      summary: Remove the scoped suppressions of an address, or those with that list or reason
      x-scope: all
      x-tenants: true
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [address], properties: {tenant: *string, address: *string, list: *string, reason: *suppressedFor}}
      responses:
        "200":
          description: Those that were removed
          content: {application/json: {schema: {type: object, properties: {removed: *scopedEntries}}}}
        default: *error
  /suppressions/export:
    get:
      summary: Scoped suppressions as CSV
      x-scope: read
      x-tenants: true
      parameters: [*entryOwner, *entryAddress, *entryList, *entryReason]
      responses:
        "200": {description: The file, content: {text/csv: {}}}
        default: *error
  /suppressions/import:
    post:
      summary: Add scoped suppressions from CSV. One bad line refuses the whole file
      x-scope: all
      x-tenants: true
      parameters: [*entryOwner]
      requestBody: {required: true, content: {text/csv: {}}}
      responses:
        "200": *entriesAdded
        default: *error
  /suppressionlist:
    get:
      summary: The suppression list, a page of it, or the entries that match
      x-scope: read
      parameters:
        - *limit
        - *cursor
        - {in: query, name: address, schema: *string}
        - {in: query, name: domain, schema: *string}
      responses:
        "200":
          description: Newest first
          content:
            application/json:
              schema:
                type: object
                required: [suppressed]
                properties:
                  suppressed: {type: array, items: {$ref: "#/components/schemas/Suppression"}}
                  cursor: *stringOrNull
        default: *error
    post:
      summary: Suppress an address or a domain
      x-scope: all
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, properties: {address: *string, domain: *string}}}
      responses:
        "200":
          description: The entry, or what is wrong with the request
          content:
            application/json:
              schema:
                oneOf:
                  - {type: object, properties: {suppressed: {$ref: "#/components/schemas/Suppression"}}, required: [suppressed]}
                  - $ref: "#/components/schemas/RouteError"
        default: *error
    delete:
      summary: Remove an entry
      x-scope: all
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, properties: {id: *string}}}}
      responses:
        "200":
          description: Its id, or what is wrong with the request
          content:
            application/json:
              schema:
                oneOf:
                  - {type: object, properties: {deleted: *string}, required: [deleted]}
                  - $ref: "#/components/schemas/RouteError"
        default: *error

  /blacklist:
    get:
      summary: Source addresses that are kept off a domain
      x-scope: read
      responses:
        "200":
          description: Those that this node knows
          content:
            application/json:
              schema:
                type: object
                properties:
                  list:
                    type: array
                    items:
                      type: object
                      properties:
                        id: *stringOrNull
                        seq: *stringOrNull
                        address: *string
                        domain: *string
                        response: *stringOrNull
                        created: *milliseconds
        default: *error
  /skipdomains/{zone}:
    get:
      summary: Domains that are at their connection limit
      x-scope: read
      parameters: [*zone]
      responses:
        "200":
          description: Their names, or false
          content:
            application/json:
              schema:
                type: object
                properties: {skipDomains: {oneOf: [{const: false}, &strings {type: array, items: *string}]}}
        default: *error
  /internals:
    get:
      summary: A dump for debugging, in no fixed form
      x-scope: read
      responses: *text
  /internals/clear-counters:
    get:
      summary: Reset the counters of that dump
      x-scope: all
      responses: *text

  /test-auth:
    get:
      summary: Check credentials against api.user and api.pass
      description: An address that keeps failing gets its answers late, and then 429.
      x-scope: none
      security: [{basic: []}]
      responses:
        "200":
          description: They match
          content:
            application/json: {schema: {type: object, properties: {user: *string, time: *time}}}
        "401":
          description: They do not
          content:
            application/json: {schema: {type: object, properties: {time: *time, error: *string}}}
        default: *error
  /report-bounce:
    post:
      summary: Remember a bounce
      x-scope: all
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Bounce"}}}
      responses:
        "202":
          description: Its id
          content: {application/json: {schema: {type: [string, number, boolean, "null"]}}}
        default: *error
  /bounces:
    get:
      summary: The last 150 reported bounces
      x-scope: read
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: object
                properties: {bounces: {type: array, items: {$ref: "#/components/schemas/Bounce"}}}
        default: *error

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic}

  responses:
    Error:
      description: What went wrong, or with 202 that a change is pending
      content:
        application/json:
          schema:
            oneOf:
              - $ref: "#/components/schemas/RouteError"
              - {type: object, properties: {code: *string, message: *string}, required: [code, message]}
              - {type: object, properties: {pending: {const: true}, message: *string}}
    Sent:
      description: Queued if there is an `id`; otherwise dropped by a plugin, or in a loop
      headers:
        Idempotent-Replayed: {description: This is an earlier request's reply, schema: {const: "true"}}
      content:
        application/json:
          schema:
            oneOf:
              - type: object
                required: [id, from, to, response]
                properties: {id: *string, from: *string, to: *strings, response: *string, warning: *string}
              - {type: object, properties: {message: *string}, required: [message]}

  schemas:
    RouteError: {type: object, properties: {error: *string}, required: [error]}

    Addresses:
      oneOf:
        - *string
        - {type: object, properties: {name: *string, address: *string}, required: [address]}
        - {type: array, items: &addresses {$ref: "#/components/schemas/Addresses"}}
    Content:
      type: [string, object]
      properties:
        content: *string
        encoding: {enum: [utf8, base64, hex, binary]}
        path: &dataUri {type: string, pattern: "^data:"}
        href: *dataUri
        contentType: *string
        contentTransferEncoding: *string
        contentDisposition: *string
        filename: {type: [string, boolean]}
        cid: *string
        method: {type: string, description: For icalEvent}
        headers: &headers {type: [object, array], description: "{name: value} or [{key, value}]"}
        raw: {type: [string, object], description: A whole part}
    Message:
      type: object
      properties:
        tags: {type: [array, string], items: *string, maxItems: 10, description: Of 100 bytes each}
        from: *addresses
        sender: *addresses
        replyTo: *addresses
        to: *addresses
        cc: *addresses
        bcc: *addresses
        subject: *string
        messageId: *string
        inReplyTo: *string
        references: {oneOf: [*string, *strings]}
        date: &date {type: [string, integer]}
        headers: *headers
        list: {type: object, description: "For each List- field: a URL, {url, comment}, or an array"}
        priority: {enum: [high, normal, low]}
        text: &content {$ref: "#/components/schemas/Content"}
        html: *content
        watchHtml: *content
        amp: *content
        icalEvent: *content
        alternatives: {type: array, items: *content}
        attachments: {type: array, items: *content}
        raw: *content
        envelope:
          type: object
          properties:
            from: *addresses
            to: *addresses
            cc: *addresses
            bcc: *addresses
            sendingZone: *string
            deferDelivery: *date
            skipBounce: *boolean
        textEncoding: {enum: [quoted-printable, base64]}
        encoding: {enum: [quoted-printable, base64]}
        baseBoundary: *string
        boundaryPrefix: *string

    Filter:
      type: object
      properties:
        id: *string
        seq: *string
        zone: *string
        domain: *string
        recipient: *string
        sender: *string
        user: *string
        tenant: *string
        tag: *string
        messageId: *string
        reply: *string
        subject: *string
        olderThan: &duration {type: string, examples: [90s, 2h, 1d]}
        newerThan: *duration
    RowFilter:
      $ref: "#/components/schemas/Filter"
      properties:
        state: {type: string, description: "queued, deferred or held, or several with commas"}
        provider: {type: string, description: As /status names it}
    Row:
      type: object
      required: [id, seq, zone, recipient, domain, state, created, due, attempts, lastAttempt, reply, node]
      properties:
        id: *string
        seq: *string
        zone: *string
        recipient: *string
        domain: *string
        state: {enum: [queued, deferred, held]}
        created: *time
        due: *time
        attempts: *integer
        lastAttempt: &timeOrNull {type: [string, "null"], format: date-time}
        reply: *stringOrNull
        node: *stringOrNull
        sender: *string
        user: *stringOrNull
        tenant: *string
        tags: *tags
        subject: *string
        size: {type: integer, description: "Of the message, in bytes"}
        fields: {type: object}
        trace: *trace
        why:
          type: object
          required: [code, text, until]
          properties:
            code:
              enum: [sending, held, paused, scheduled, retry, limit, slowdown, warmup, lookup, turn,
                     noSender, noZone, otherNode]
            text: *string
            until: *timeOrNull
            site: {$ref: "#/components/schemas/Site"}
    Site:
      description: The connections from one zone and source address to one set of MX hosts.
      type: object
      properties:
        name: *string
        provider: *string
        zone: *string
        source: *stringOrNull
        connections: {type: integer, description: Open or opening.}
        window: {type: integer, description: How many connections it may have now.}
        level: {type: [integer, "null"], description: "How many it takes, if it has refused more."}
        roundTripMs: {type: [integer, "null"], description: Null until a connection has opened.}
        messagesPerConnection: {type: number}
        boundText: {type: [string, "null"], description: "`bound` in words, which may change."}
        bound:
          description: What holds its mail back, if anything does. See reference/delivery.md.
          enum: [growing, refusals, ceiling, down, connections, connectionRate, messageRate,
                 slowdown, maxConnections, zone, zoneStalled, null]
    Pause:
      type: object
      required: [kind, name, since, reason]
      properties:
        kind: *kind
        name: *string
        since: *time
        reason: *stringOrNull
        tenantId: *string
        cause: {enum: [bounces, complaints], description: Only if the relay paused the tenant itself}
    Suppression:
      type: object
      required: [id]
      properties: {id: *string, created: *time, address: *string, domain: *string}
    Bounce:
      type: object
      required: []
      properties:
        id: &scalar {type: [string, number, boolean]}
        to: *scalar
        returnPath: *scalar
        seq: *scalar
        category: *scalar
        time: *scalar
        response: *scalar
        fbl: *scalar

    Tenant:
      type: object
      properties:
        name: *string
        created: *time
        quota: {type: object, properties: {hour: *integerOrNull, day: *integerOrNull}}
        zone: *stringOrNull
        maxSize: *integerOrNull
        returnDomain: *stringOrNull
        forward: *boolean
    Login: {type: object, properties: {login: *string, created: *time}}
    Token: {type: object, properties: {id: *string, name: *stringOrNull, created: *time}}
    Webhook:
      type: object
      required: [name, url, events, allowPrivate, backlog, failure]
      properties:
        name: *string
        url: *string
        events: {type: array, items: *string}
        allowPrivate: *boolean
        backlog: {type: integer, description: Events that wait on this node}
        failure: {type: [string, "null"], description: Why this node's last request failed}
        secret: *string
    Account: {type: object, properties: {uid: *integer, name: *stringOrNull}}
    Domain:
      type: object
      required: [domain, verified, verifiedBy, missingSince, created, records, keys]
      properties:
        domain: *string
        verified: *boolean
        verifiedBy: {enum: [dns, operator, null]}
        missingSince: *timeOrNull
        created: *time
        records:
          type: array
          items: {type: object, properties: {type: *string, name: *string, value: *string}}
        keys:
          type: array
          items:
            type: object
            properties:
              selector: *string
              type: *keyType
              state: {enum: [pending, active, retired]}
              created: *time
        problems: *strings
    Count:
      type: object
      properties:
        entries: {type: array, items: {type: object, properties: {key: *string, value: *integer}}}
        rows: *integer
    Counters:
      type: object
      properties: {received: *integer, delivered: *integer, deferred: *integer, rejected: *integer}
    Backlog:
      type: object
      properties: {queued: *integer, deferred: *integer, held: *integer, oldestDue: *timeOrNull}
    Limits:
      type: object
      description: Null is no limit
      required: [connections, messagesPerMinute]
      properties:
        connections: &numberOrNull {type: [number, "null"]}
        messagesPerConnection: *numberOrNull
        messagesPerMinute: *numberOrNull
        connectionsPerMinute: *numberOrNull
    Traffic:
      type: object
      description: Of a zone or a provider. Only a zone has `runs`, `runsHere` and `sending`
      required: [name, counters, backlog, failedInARow, lastFailure, pause, limits]
      properties:
        name: *string
        counters: {$ref: "#/components/schemas/Counters"}
        backlog: {$ref: "#/components/schemas/Backlog"}
        failedInARow: {type: integer, description: Attempts since this node last delivered there}
        lastFailure:
          type: [object, "null"]
          properties: {time: *time, id: *string, domain: *string, reply: *string}
        pause: {oneOf: [{$ref: "#/components/schemas/Pause"}, {type: "null"}]}
        limits: {$ref: "#/components/schemas/Limits"}
        runs: *boolean
        runsHere: *boolean
        sending: *integer
    Status:
      type: object
      properties:
        node: *string
        time: *time
        started: *time
        counted: *timeOrNull
        storeAvailable: *boolean
        shortage: {type: [string, "null"], description: "What this node lacks to take or send mail, such as disk space"}
        redisAway: {type: boolean, description: "Redis is set and does not answer, so this node keeps to a share of each limit"}
        failingWebhooks:
          type: array
          description: The operator's webhooks whose last request from this node failed
          items:
            type: object
            properties:
              name: *string
              backlog: *integer
              oldest: *time
              failure: *string
        deadNodes:
          type: array
          items:
            type: object
            properties:
              id: *string
              host: *string
              renewed: *time
              zones: {type: array, items: *string}
              adoptedBy: *string
              adoptedAt: *time
              adopted: *integer
        zones: {type: array, items: {$ref: "#/components/schemas/Traffic"}}
        providers: {type: array, items: {$ref: "#/components/schemas/Traffic"}}
        sites: {type: array, items: {$ref: "#/components/schemas/Site"}}
        shaping:
          type: array
          items:
            type: object
            properties:
              kind: *string
              name: *string
              source: *stringOrNull
              connections: *integer
              holdsMail: *boolean
              slowedToPerMinute: *numberOrNull
              limits: {$ref: "#/components/schemas/Limits"}
        pauses: *pauses
