# frozen_string_literal: true

module Unstale
  module Request
    # Stands in for a Hash, so that its watcher hears of each key that is looked up.
    # Any method that is not listed here counts as reading all of them.
    #
    # It must not be a real Hash. Ruby copies one of those, as in `{}.merge(env)`, `Hash[env]` or `**env`, without
    # calling any of its methods. Anything else it asks for `to_hash` first, and we see that.
    class WatchedHash
      BY_FIRST_ARGUMENT = %i[fetch dig key? has_key? include? member? assoc delete].freeze
      BY_ALL_ARGUMENTS = %i[values_at fetch_values slice].freeze
      # Every object has these, so they would not reach `method_missing`.
      INHERITED = %i[== eql? hash select inspect to_s pretty_print as_json to_json to_query to_param deep_dup].freeze

      # For `case env when Hash`. Active Support does the same for Time, on behalf of TimeWithZone.
      module CaseEquality
        def ===(other) = super || (WatchedHash === other && other.is_a?(self)) # rubocop:disable Style/CaseEquality
      end

      def self.install = Hash.singleton_class.prepend(CaseEquality)

      # A watcher has `add(key)` and `add_all`.
      def initialize(hash, watcher)
        @hash = hash
        @watcher = watcher
      end

      def [](key)
        @watcher.add(key) unless Renders.aside?
        @hash[key]
      end

      BY_FIRST_ARGUMENT.each do |name|
        define_method(name) do |key, *rest, &block|
          @watcher.add(key) unless Renders.aside?
          @hash.public_send(name, key, *rest, &block)
        end
      end

      BY_ALL_ARGUMENTS.each do |name|
        define_method(name) do |*keys, &block|
          keys.each { |key| @watcher.add(key) } unless Renders.aside?
          @hash.public_send(name, *keys, &block)
        end
      end

      def []=(key, value)
        @hash[key] = value
      end
      alias store []=

      def merge!(*others, &block)
        read_all if block # it is given the values that are replaced
        @hash.merge!(*others, &block)
        self
      end
      alias update merge!

      # Rails copies the env to render an error's page. The copy is watched as well, so making it reads nothing.
      def initialize_copy(_original)
        @hash = @hash.dup
      end

      def to_hash = read_all

      INHERITED.each do |name|
        define_method(name) { |*args, &block| read_all.public_send(name, *args, &block) }
        ruby2_keywords name
      end

      def method_missing(name, ...) = @hash.respond_to?(name) ? read_all.public_send(name, ...) : super
      def respond_to_missing?(name, _include_private) = @hash.respond_to?(name)

      def class = @hash.class
      def instance_of?(kind) = @hash.instance_of?(kind)
      def is_a?(kind) = @hash.is_a?(kind)
      alias kind_of? is_a?

      # YAML and Marshal save the Hash itself.
      def encode_with(coder) = coder.represent_object(nil, read_all)
      def _dump(_depth) = Marshal.dump(read_all)
      def self._load(saved) = Marshal.load(saved) # rubocop:disable Security/MarshalLoad

      private

      # Returns the real Hash. Whatever is then done with it has been counted.
      def read_all
        @watcher.add_all unless Renders.aside?
        @hash
      end
    end
  end
end
