/* server/ctl/tenant/credentials.c - adds and removes a tenant's logins, tokens and accounts. */
#include <inttypes.h>
#include <pwd.h>

#include "base/random.h"
#include "server/ctl/tenant/tenant.h"

static void print_login(const json_t *login)
{
    if (json_get_text(login, "password") != NULL)
        say("The password of %s is %s", text_in(login, "login"), text_in(login, "password"));
    else
        say("%s can log in.", text_in(login, "login"));
}

/* A password is never an argument, because every local account can read those. */
static int add_login(struct relay *relay, const struct arguments *arguments)
{
    json_t *body = json_object();
    if (!tenant_read_file(arguments, "password-file", true, body, "password") ||
        !tenant_read_file(arguments, "hash-file", true, body, "hash")) {
        json_decref(body);
        return EXIT_FAILURE;
    }
    char bytes[12], invented[2 * sizeof bytes + 1] = "";
    if (json_object_size(body) == 0) {
        random_bytes(bytes, sizeof bytes);
        hex_write(invented, bytes, sizeof bytes);
        json_set_text(body, "password", invented);
    }
    json_t *login = relay_ask(
        relay, &(struct relay_request){
                   "PUT", TENANT_PATH(arguments, "logins", arguments->operands[1]), body });
    if (login != NULL) {
        json_set_text(login, "password", null_if_empty(invented));
        (option_given(arguments, "json") ? print_json : print_login)(login);
    }
    json_decref(login);
    json_decref(body);
    return relay->status;
}

static int remove_one(struct relay *relay, const struct arguments *arguments, const char *kind,
                      const char *name)
{
    return tenant_ask(relay, arguments, "DELETE", TENANT_PATH(arguments, kind, name), NULL,
                      tenant_print_deleted);
}

static int remove_login(struct relay *relay, const struct arguments *arguments)
{
    return remove_one(relay, arguments, "logins", arguments->operands[1]);
}

static void print_token(const json_t *token)
{
    say("%s", text_in(token, "token"));
}

static int add_token(struct relay *relay, const struct arguments *arguments)
{
    json_t *body = json_object();
    json_set_text(body, "name", option_text(arguments, "name"));
    return tenant_ask(relay, arguments, "POST", TENANT_PATH(arguments, "tokens"), body,
                      print_token);
}

static int remove_token(struct relay *relay, const struct arguments *arguments)
{
    return remove_one(relay, arguments, "tokens", arguments->operands[1]);
}

static void print_account(const json_t *account)
{
    say("Mail from uid %" PRId64 " is now the tenant's.", json_get_int(account, "uid"));
}

/* The relay knows only /etc/passwd. On its machine, this also finds a directory service's accounts.
 */
static int with_account(struct relay *relay, const struct arguments *arguments, const char *method,
                        tenant_print_fn *print)
{
    const char *name = arguments->operands[1];
    int status =
        tenant_ask(relay, arguments, method, TENANT_PATH(arguments, "accounts", name), NULL, print);
    const struct passwd *account =
        status == EXIT_USAGE && relay->location.local ? getpwnam(name) : NULL;
    if (account == NULL)
        return status;
    char uid[16];
    snprintf(uid, sizeof uid, "%u", account->pw_uid);
    return tenant_ask(relay, arguments, method, TENANT_PATH(arguments, "accounts", uid), NULL,
                      print);
}

static int add_account(struct relay *relay, const struct arguments *arguments)
{
    return with_account(relay, arguments, "PUT", print_account);
}

static int remove_account(struct relay *relay, const struct arguments *arguments)
{
    return with_account(relay, arguments, "DELETE", tenant_print_deleted);
}

const struct command tenant_add_login_command = {
    .name = "tenant add-login",
    .operands = "TENANT LOGIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "add an SMTP login, or change its password",
    .details = "Without a file, it makes a password and prints it. The file - is standard input.\n",
    .options = { OPTIONS({ "password-file", "FILE", "has the password on its first line" },
                         { "hash-file", "FILE", "has a crypt hash instead" }, JSON_OPTION),
                 relay_options },
    .with_relay = add_login,
};

const struct command tenant_remove_login_command = {
    .name = "tenant remove-login",
    .operands = "TENANT LOGIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "delete a login",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = remove_login,
};

const struct command tenant_add_token_command = {
    .name = "tenant add-token",
    .operands = "TENANT",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "make an API token, and print it",
    .details = "The token cannot be shown again.\n",
    .options = { OPTIONS({ "name", "TEXT", "what it is for" }, JSON_OPTION), relay_options },
    .with_relay = add_token,
};

const struct command tenant_remove_token_command = {
    .name = "tenant remove-token",
    .operands = "TENANT ID",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "revoke a token",
    .details = "godwitctl tenant show lists the ids.\n",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = remove_token,
};

const struct command tenant_add_account_command = {
    .name = "tenant add-account",
    .operands = "TENANT ACCOUNT",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "make a local account's mail a tenant's",
    .details = "ACCOUNT is a name or a uid.\n",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = add_account,
};

const struct command tenant_remove_account_command = {
    .name = "tenant remove-account",
    .operands = "TENANT ACCOUNT",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "undo add-account",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = remove_account,
};
