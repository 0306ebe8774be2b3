package main

func Example() {
	main()
	// Output:
	// billing order-1 for 25
	// billing order-2 for 25
}
