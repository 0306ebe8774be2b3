package exchangehttp_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/sluice/sluice/exchange"
	"github.com/sluice/sluice/exchange/exchangehttp"
	"github.com/sluice/sluice/sluicetest"
)

func Example() {
	env, err := sluicetest.Start()
	check(err)
	defer env.Close()
	broker, err := exchange.New(env.Redis, exchange.Config{Namespace: env.Name("example")})
	check(err)

	handler, err := exchangehttp.New(broker, exchangehttp.Config{})
	check(err)
	mux := http.NewServeMux()
	mux.Handle("/queues/", http.StripPrefix("/queues", handler))

	server := httptest.NewServer(mux)
	defer server.Close()
	response, err := server.Client().Get(server.URL + "/queues/message/get?queueId=orders")
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Println(response.StatusCode, string(body))
	// Output: 400 {"data":null,"error":"queue \"orders\" does not exist"}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
