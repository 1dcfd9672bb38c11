/* base/libcurl.h - libcurl, loaded on demand; see base/library.h. */
#ifndef GODWIT_BASE_LIBCURL_H
#define GODWIT_BASE_LIBCURL_H

#include <curl/curl.h>

#include "base/library.h"

#define CURL_SONAME "libcurl.so.4"
#define FROM_CURL(name) LIBRARY_FUNCTION(CURL_SONAME, name)

/* libcurl makes macros of these. */
#undef curl_easy_getinfo
#undef curl_easy_setopt
#undef curl_multi_setopt

#define curl_easy_cleanup FROM_CURL(curl_easy_cleanup)
#define curl_easy_getinfo FROM_CURL(curl_easy_getinfo)
#define curl_easy_init FROM_CURL(curl_easy_init)
#define curl_easy_pause FROM_CURL(curl_easy_pause)
#define curl_easy_setopt FROM_CURL(curl_easy_setopt)
#define curl_easy_strerror FROM_CURL(curl_easy_strerror)
#define curl_free FROM_CURL(curl_free)
#define curl_global_cleanup FROM_CURL(curl_global_cleanup)
#define curl_global_init FROM_CURL(curl_global_init)
#define curl_multi_add_handle FROM_CURL(curl_multi_add_handle)
#define curl_multi_assign FROM_CURL(curl_multi_assign)
#define curl_multi_cleanup FROM_CURL(curl_multi_cleanup)
#define curl_multi_info_read FROM_CURL(curl_multi_info_read)
#define curl_multi_init FROM_CURL(curl_multi_init)
#define curl_multi_remove_handle FROM_CURL(curl_multi_remove_handle)
#define curl_multi_setopt FROM_CURL(curl_multi_setopt)
#define curl_multi_socket_action FROM_CURL(curl_multi_socket_action)
#define curl_multi_strerror FROM_CURL(curl_multi_strerror)
#define curl_slist_append FROM_CURL(curl_slist_append)
#define curl_slist_free_all FROM_CURL(curl_slist_free_all)
#define curl_url FROM_CURL(curl_url)
#define curl_url_cleanup FROM_CURL(curl_url_cleanup)
#define curl_url_get FROM_CURL(curl_url_get)
#define curl_url_set FROM_CURL(curl_url_set)

#endif
