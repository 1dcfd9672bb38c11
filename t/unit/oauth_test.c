#include "proto/oauth.h"

#include "t/unit/unit.h"

static const struct row {
    long status;
    const char *body, *token;
    int64_t seconds;
    const char *problem;
} rows[] = {
    { 200, "{\"access_token\":\"a.b\",\"token_type\":\"bearer\",\"expires_in\":3599}", "a.b", 3599,
      "" },
    { 200, "{\"access_token\":\"a\",\"expires_in\":\"60\"}", "a", 60, "" },
    { 200, "{\"access_token\":\"a\",\"expires_in\":1e30}", "a", 86400, "" },
    { 200, "{\"access_token\":\"a\"}", "a", 3600, "" },
    { 200, "{\"access_token\":\"a\\u0001b\"}", NULL, 3600, "HTTP status 200, but no bearer token" },
    { 200, "{\"access_token\":\"a\",\"token_type\":\"mac\"}", NULL, 3600,
      "HTTP status 200, but no bearer token" },
    { 200, "<html>", NULL, 3600, "HTTP status 200, but no bearer token" },
    { 400, "{\"access_token\":\"a\",\"error\":\"invalid_grant\"}", NULL, 0,
      "HTTP status 400, invalid_grant" },
    { 401, "{\"error\":\"the secret hunter2 is wrong\"}", NULL, 0, "HTTP status 401" },
};

START_TEST(reads_an_answer)
{
    const struct row *row = &rows[_i];
    struct oauth_answer answer = oauth_answer_read(row->status, span_of(row->body));
    ck_assert_pstr_eq(answer.access_token, row->token);
    ck_assert_int_eq(answer.lifetime_ms, row->seconds * 1000);
    ck_assert_str_eq(answer.problem, row->problem);
    oauth_answer_free(&answer);
}
END_TEST

static const struct {
    const char *url, *scope;
} scopes[] = {
    { "https://login.microsoftonline.com/example.com/oauth2/v2.0/token",
      "https://outlook.office365.com/.default" },
    { "https://Login.MicrosoftOnline.com/example.com/oauth2/v2.0/token",
      "https://outlook.office365.com/.default" },
    { "https://login.microsoftonline.com.example/token", NULL },
    { "https://oauth2.googleapis.com/token", NULL },
};

START_TEST(knows_microsofts_scope)
{
    ck_assert_pstr_eq(oauth_client_scope(scopes[_i].url), scopes[_i].scope);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, knows_microsofts_scope, scopes);
    add_table_test(tests, reads_an_answer, rows);
}
