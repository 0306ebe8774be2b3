package codec_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
)

func ExampleJSON() {
	type Order struct{ ID int64 }
	record := &sluice.Record{Value: []byte(`{"id": 9007199254740993}`)}

	var order Order
	err := codec.JSON[Order]().Decode(context.Background(), record, &order)
	fmt.Println(order.ID, err)
	// Output: 9007199254740993 <nil>
}
