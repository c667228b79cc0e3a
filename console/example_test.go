package console_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/redis/embedded"
)

func ExampleNew() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	sessions := map[string]string{"f3a9c1": "ann"}
	staffMember := func(r *http.Request) (who string, ok bool) {
		if cookie, err := r.Cookie("session"); err == nil {
			who, ok = sessions[cookie.Value]
		}
		return who, ok
	}
	r := gin.New()
	r.Any("/ops/*page", gin.WrapH(http.StripPrefix("/ops", console.New(server.Store(), staffMember))))

	for _, cookie := range []string{"", "session=f3a9c1"} {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/ops/", nil)
		request.Header.Set("Cookie", cookie)
		r.ServeHTTP(w, request)
		fmt.Println(w.Code)
	}
	// Output:
	// 403
	// 200
}
