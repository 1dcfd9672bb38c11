/* server/api/test_auth.h - GET /test-auth, which checks a login against api.user and api.pass. It
 * holds back its answers to an address that keeps failing, as SMTP's AUTH does. */
#ifndef GODWIT_SERVER_API_TEST_AUTH_H
#define GODWIT_SERVER_API_TEST_AUTH_H

/* For a drain: what is held back, now or later, gets 503 instead. */
void test_auth_give_up(void);

#endif
