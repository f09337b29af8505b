# frozen_string_literal: true

module Unstale
  # What a render has looked up in its request.
  class Lookups
    ALL = "*"
    # The proxy has the same pattern.
    ADDRESS = /\A(?:remote-addr|(?:.*-)?
      (?:forwarded(?:-for)?|(?:real|client|connecting|socket|user)-?ip|(?:viewer|external)-address))\z/x

    # Names of one kind.
    class Names
      PLAIN = /\A[ -~]{1,200}\z/
      MAX_CHARACTERS = 1000 # all three lists must fit in one response header

      # `kind` is what its clues are called.
      def initialize(kind, clues)
        @kind = kind
        @clues = clues
        @names = {}
        @characters = 0
      end

      # Anything but a plain name stands for them all.
      def add(name)
        name = name.name if name.is_a?(Symbol)
        return if @names.key?(name)
        return add_all unless name.is_a?(String) && name.ascii_only? && PLAIN.match?(name)

        @characters += name.length + 3
        @characters > MAX_CHARACTERS ? add_all : keep(name)
      end

      def add_all = keep(ALL)
      def include?(name) = @names.key?(name)
      def to_a = @names.keys

      private

      def keep(name)
        @clues&.add(@kind, name)
        @names[name] = true
      end
    end

    attr_reader :headers, :cookies, :parameters, :address
    attr_accessor :watched

    def initialize(clues)
      @clues = clues
      @headers = Names.new("header", clues)
      @cookies = Names.new("cookie", clues)
      @parameters = Names.new("query", clues)
      @address = false
      @watched = false
    end

    def add_address
      @clues&.add("address")
      @address = true
    end

    def add_everything
      [headers, cookies, parameters].each(&:add_all)
      add_address
    end

    # With no lists, the proxy presumes that the render read everything.
    def to_h = watched ? { headers: headers.to_a, cookies: cookies.to_a, parameters: parameters.to_a, address: } : {}
  end
end
