/* server/ctl/tenant/tenants.c - lists, shows, makes, changes and deletes tenants. */
#include <inttypes.h>
#include <string.h>

#include "base/text_file.h"
#include "server/ctl/listing.h"
#include "server/ctl/tenant/tenant.h"
#include "server/ctl/words.h"

int tenant_ask(struct relay *relay, const struct arguments *arguments, const char *method,
               const char *const *path, json_t *body, tenant_print_fn *print)
{
    json_t *answer = relay_ask(relay, &(struct relay_request){ method, path, body });
    if (answer != NULL)
        (option_given(arguments, "json") ? print_json : print)(answer);
    json_decref(answer);
    json_decref(body);
    return relay->status;
}

void tenant_print_deleted(const json_t *answer)
{
    say("Removed %s.", text_in(answer, "deleted"));
}

bool tenant_read_file(const struct arguments *arguments, const char *option, bool first_line,
                      json_t *body, const char *key)
{
    const char *path = option_text(arguments, option);
    if (path == NULL)
        return true;
    struct buf file = { 0 };
    const char *cause = text_file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, 1, &file);
    struct span text = buf_peek(&file);
    if (cause == NULL && !span_is_utf8(text))
        cause = "it is not text in UTF-8";
    if (cause != NULL)
        complain("%s: %s", path, cause);
    else
        json_object_set_new(
            body, key,
            json_of_span(first_line ? span_head(text, strcspn(buf_text(&file), "\r\n")) : text));
    buf_free(&file);
    return cause == NULL;
}

static struct words limit_words(const json_t *object, const char *key)
{
    struct words words = { "none" };
    if (json_is_integer(json_object_get(object, key)))
        snprintf(words.text, sizeof words.text, "%" PRId64, json_get_int(object, key));
    return words;
}

static void add_row(struct table *table, const json_t *tenant)
{
    const json_t *quota = json_object_get(tenant, "quota");
    table_add(table, text_in(tenant, "name"));
    table_add(table, limit_words(quota, "hour").text);
    table_add(table, limit_words(quota, "day").text);
    table_add(table, limit_words(tenant, "maxSize").text);
    table_add(table, text_in(tenant, "zone"));
    table_add(table, json_is_true(json_object_get(tenant, "forward")) ? "yes" : "no");
}

static const struct column columns[] = {
    { .title = "TENANT" },
    { .title = "QUOTA/HOUR", .right = true },
    { .title = "QUOTA/DAY", .right = true },
    { .title = "MAX SIZE", .right = true },
    { .title = "ZONE" },
    { .title = "FORWARDS" },
    { 0 },
};

static int list(struct relay *relay, const struct arguments *arguments)
{
    const struct listing_kind tenants = { PATH("tenants"), "tenants", columns, add_row, NULL };
    return listing_print(relay, arguments, &tenants, json_object());
}

static void print_tenant(const json_t *tenant)
{
    struct table table = { .columns = columns };
    add_row(&table, tenant);
    table_print(&table);
    if (json_get_text(tenant, "returnDomain") != NULL)
        say("Its return domain is %s.", text_in(tenant, "returnDomain"));
}

static void print_belongings(const json_t *tenant)
{
    size_t i;
    const json_t *each;
    print_tenant(tenant);
    putchar('\n');
    json_array_foreach (json_object_get(tenant, "domains"), i, each)
        say("Domain   %s  %s", text_in(each, "domain"),
            json_is_true(json_object_get(each, "verified")) ? "verified" : "not verified");
    json_array_foreach (json_object_get(tenant, "logins"), i, each)
        say("Login    %s", text_in(each, "login"));
    json_array_foreach (json_object_get(tenant, "tokens"), i, each)
        say("Token    %s  %s  %s", text_in(each, "id"), time_words(time_in(each, "created")).text,
            text_in(each, "name"));
    json_array_foreach (json_object_get(tenant, "accounts"), i, each)
        say("Account  %" PRId64 "  %s", json_get_int(each, "uid"), text_in(each, "name"));
    json_array_foreach (json_object_get(tenant, "webhooks"), i, each)
        say("Webhook  %s  %s  %s", text_in(each, "name"), text_in(each, "url"),
            text_in(each, "failure"));
}

struct gathering {
    const char *key;
    json_t *items;
};

static bool gather_page(void *arg, json_t *page)
{
    struct gathering *gathering = arg;
    json_array_extend(gathering->items, json_object_get(page, gathering->key));
    return true;
}

static void gather(struct relay *relay, const struct arguments *arguments, json_t *tenant,
                   const char *key, bool paged)
{
    if (relay->status != EXIT_SUCCESS)
        return;
    struct gathering gathering = { key, json_array() };
    struct relay_request request = { NULL, TENANT_PATH(arguments, key), json_object() };
    json_t *whole = paged ? NULL : relay_ask(relay, &request);
    if (paged)
        relay_page_through(relay, &request, gather_page, &gathering);
    else
        gather_page(&gathering, whole);
    json_object_set_new(tenant, key, gathering.items);
    json_decref(whole);
    json_decref(request.parameters);
}

static json_t *get_tenant(struct relay *relay, const struct arguments *arguments)
{
    return relay_ask(relay, &(struct relay_request){ .path = TENANT_PATH(arguments, NULL) });
}

static int show(struct relay *relay, const struct arguments *arguments)
{
    json_t *tenant = get_tenant(relay, arguments);
    gather(relay, arguments, tenant, "domains", true);
    gather(relay, arguments, tenant, "logins", true);
    gather(relay, arguments, tenant, "tokens", false);
    gather(relay, arguments, tenant, "accounts", false);
    gather(relay, arguments, tenant, "webhooks", false);
    if (relay->status == EXIT_SUCCESS)
        (option_given(arguments, "json") ? print_json : print_belongings)(tenant);
    json_decref(tenant);
    return relay->status;
}

static void take_option(const struct arguments *arguments, const char *option, json_t *object,
                        const char *key)
{
    const char *text = option_text(arguments, option);
    if (text != NULL)
        json_object_set_new(object, key,
                            json_of_text(span_is(span_of(text), "none") ? NULL : text));
}

static int add(struct relay *relay, const struct arguments *arguments)
{
    json_t *quota = json_object(), *body = json_pack("{so}", "quota", quota);
    take_option(arguments, "quota-hour", quota, "hour");
    take_option(arguments, "quota-day", quota, "day");
    take_option(arguments, "zone", body, "zone");
    take_option(arguments, "max-size", body, "maxSize");
    take_option(arguments, "return-domain", body, "returnDomain");
    struct span forward = span_of(option_text(arguments, "forward"));
    if (span_is(forward, "yes") || span_is(forward, "no"))
        json_object_set_new(body, "forward", json_boolean(span_is(forward, "yes")));
    else
        take_option(arguments, "forward", body, "forward");
    return tenant_ask(relay, arguments, "PUT", TENANT_PATH(arguments, NULL), body, print_tenant);
}

/* A mistyped name must not make a tenant. */
static int set(struct relay *relay, const struct arguments *arguments)
{
    json_decref(get_tenant(relay, arguments));
    return relay->status == EXIT_SUCCESS ? add(relay, arguments) : relay->status;
}

static int remove_tenant(struct relay *relay, const struct arguments *arguments)
{
    json_t *body = json_object();
    json_set_text(body, "mail", option_text(arguments, "mail"));
    return tenant_ask(relay, arguments, "DELETE", TENANT_PATH(arguments, NULL), body,
                      tenant_print_deleted);
}

static const struct command_option settings[] = {
    { "quota-hour", "COUNT", "recipients in an hour, or none" },
    { "quota-day", "COUNT", "recipients in a day, or none" },
    { "zone", "ZONE", "the zone that sends its mail, or none" },
    { "max-size", "SIZE", "the largest message, such as 10MB, or none" },
    { "return-domain", "DOMAIN", "the domain of its return paths, or none" },
    { "forward", "yes|no", "whether it may send mail from others' domains" },
    JSON_OPTION,
    { 0 },
};

const struct command tenant_list_command = {
    .name = "tenant list",
    .summary = "list the tenants",
    .options = { OPTIONS(LIMIT_OPTION, JSON_OPTION), relay_options },
    .with_relay = list,
};

const struct command tenant_show_command = {
    .name = "tenant show",
    .operands = "TENANT",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "show a tenant and all that it has",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = show,
};

const struct command tenant_add_command = {
    .name = "tenant add",
    .operands = "TENANT",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "make a tenant",
    .details = "If it exists, only the options given are changed.\n",
    .options = { settings, relay_options },
    .with_relay = add,
};

const struct command tenant_set_command = {
    .name = "tenant set",
    .operands = "TENANT",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "change a tenant's limits",
    .options = { settings, relay_options },
    .with_relay = set,
};

const struct command tenant_remove_command = {
    .name = "tenant remove",
    .operands = "TENANT",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "delete a tenant with all that it has",
    .details = "Its queued mail is bounced, or deleted if the tenant is paused.\n",
    .options = { OPTIONS({ "mail", "bounce|delete", "what to do with its queued mail" },
                         JSON_OPTION),
                 relay_options },
    .with_relay = remove_tenant,
};
