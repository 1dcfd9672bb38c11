/* server/ctl/doctor/doctor.c - checks a set-up, and reports what it finds. */
#include "server/ctl/doctor/doctor.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "server/config/formats.h"
#include "server/ctl/output.h"
#include "server/ctl/settings.h"

enum { FINDING_SIZE = 2048 };

static const char *const verdict_names[VERDICTS] = { "ok", "warning", "failure" };

void doctor_turn_to(struct doctor *doctor, const char *check, const char *subject)
{
    doctor->check = check;
    doctor->subject = subject;
}

void found(struct doctor *doctor, enum verdict verdict, const char *format, ...)
{
    char text[FINDING_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    doctor->counts[verdict]++;
    if (doctor->findings == NULL) {
        say("%-7s  %-5s  %s: %s", verdict_names[verdict], doctor->check, doctor->subject, text);
        fflush(stdout);
        return;
    }
    json_t *finding = json_object();
    json_set_text(finding, "status", verdict_names[verdict]);
    json_set_text(finding, "check", doctor->check);
    json_set_text(finding, "subject", doctor->subject);
    json_set_text(finding, "message", text);
    json_array_append_new(doctor->findings, finding);
}

bool found_denial(struct doctor *doctor, struct span problem, const char *what)
{
    const char *denial = strerror(EACCES);
    if (geteuid() == 0 || memmem(problem.ptr, problem.len, denial, strlen(denial)) == NULL)
        return false;
    found(
        doctor, VERDICT_FAILURE,
        "is not checked, as this user may not read %s; run this as the user that starts the relay",
        what);
    return true;
}

static void print_summary(const struct doctor *doctor)
{
    const size_t *counts = doctor->counts;
    if (doctor->findings == NULL) {
        putchar('\n');
        say("ok: %zu, warnings: %zu, failures: %zu", counts[VERDICT_OK], counts[VERDICT_WARNING],
            counts[VERDICT_FAILURE]);
        return;
    }
    json_t *result = json_object();
    json_set_int(result, "warnings", (int64_t)counts[VERDICT_WARNING]);
    json_set_int(result, "failures", (int64_t)counts[VERDICT_FAILURE]);
    json_object_set(result, "findings", doctor->findings);
    print_json(result);
    json_decref(result);
}

static int add_given_sources(struct doctor *doctor, const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->given_count; i++) {
        const struct given_option *given = &arguments->given[i];
        if (strcmp(given->option->name, "address") != 0)
            continue;
        struct source source = { 0 };
        struct span name = span_of(given->value);
        if (!endpoint_parse(span_cut(&name, ','), 0, &source.address) ||
            (name.len > 0 && check_own_name(name.ptr) != NULL))
            return usage_error(arguments, "\"%s\" is not IP or IP,EHLO-NAME", given->value);
        if (is_private(&source.address))
            return usage_error(arguments, "\"%s\" is private: give the address that receivers see",
                               given->value);
        source.name = name.len > 0 ? name.ptr : doctor->config->hostname;
        source_add(doctor, source);
    }
    return EXIT_SUCCESS;
}

static int examine(struct doctor *doctor, const struct arguments *arguments)
{
    struct buf error = { 0 };
    doctor->inquiry = inquiry_new(doctor->config, &error);
    complain_lines(buf_peek(&error));
    buf_free(&error);
    if (doctor->inquiry == NULL)
        return EXIT_FAILURE;
    doctor->findings = option_given(arguments, "json") ? json_array() : NULL;
    log_set_level(LEVEL_SILENT); /* What the relay's code would log is reported as findings. */
    check_sources(doctor);
    bool checks_all = *arguments->operands == NULL;
    if (checks_all)
        check_ehlo_spf(doctor);
    if (doctor->return_domain != NULL)
        check_returns(doctor, doctor->return_domain);
    check_domains(doctor, arguments->operands);
    if (checks_all) {
        check_certificates(doctor);
        check_store(doctor);
    }
    print_summary(doctor);
    json_decref(doctor->findings);
    inquiry_free(doctor->inquiry);
    return doctor->counts[VERDICT_FAILURE] > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(const struct arguments *arguments)
{
    for (char **domain = arguments->operands; *domain != NULL; domain++)
        if (check_signing_domain(*domain) != NULL)
            return usage_error(arguments, "\"%s\" is not a domain", *domain);
    const char *return_domain = option_text(arguments, "return-domain");
    if (return_domain != NULL && check_own_name(return_domain) != NULL)
        return usage_error(arguments, "\"%s\" is not a domain", return_domain);
    const char *file = settings_file(option_text(arguments, "config"));
    if (file == NULL) {
        complain("cannot read " GODWIT_CONFIG_FILE ": run this as root, or give --config");
        return EXIT_FAILURE;
    }
    struct config *config = settings_load(file);
    struct doctor doctor = { .config = config,
                             .arguments = arguments,
                             .return_domain = return_domain };
    if (config != NULL && return_domain == NULL)
        doctor.return_domain = config->return_domain;
    int status = config != NULL ? add_given_sources(&doctor, arguments) : EXIT_FAILURE;
    if (status == EXIT_SUCCESS)
        status = examine(&doctor, arguments);
    free(doctor.sources);
    config_free(&config);
    return status;
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = "[DOMAIN]...",
    .max_operands = SIZE_MAX,
    .summary = "check DNS records, certificates and the store",
    .details = "Checks the whole set-up, or else only the mail of the domains given, and whether\n"
               "that meets Gmail's and Yahoo's rules for bulk senders.\n"
               "Exits with 1 if a check fails. Only tenants' domains need a running relay.\n",
    .options = { OPTIONS(
        { "address", "IP[,NAME]", "what receivers see beyond NAT, and its EHLO name; repeatable" },
        { "return-domain", "DOMAIN", "a tenant's, in the place of returnDomain" }, CONFIG_OPTION,
        JSON_OPTION) },
    .repeatable = "address",
    .run = run,
};
