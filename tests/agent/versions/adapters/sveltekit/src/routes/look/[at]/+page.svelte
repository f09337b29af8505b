<script>let { data } = $props();</script>{data.text}
